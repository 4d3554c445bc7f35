// Starts Flywheel as a terminal's own program, so that no shell ever reads a name or a question.
"use strict";

const fs = require("fs");
const path = require("path");
const vscode = require("vscode");

/** VS Code fills in its own variables, such as ${env:NAME}, in a terminal's arguments and folder.
 * It has no escape for them. */
const VARIABLE = "${";

/** A failure that the user can act on. */
class Problem extends Error {}

/** @param {vscode.ExtensionContext} context */
function activate(context) {
  /** @type {Record<string, (clicked?: unknown) => Promise<void>>} */
  const commands = {
    "flywheel.start": () => open([]),
    "flywheel.continue": () => open(["--continue"]),
    "flywheel.askAboutFile": (clicked) =>
      ask(clicked instanceof vscode.Uri ? clicked : editor().document.uri, []),
    "flywheel.askAboutSelection": () => ask(editor().document.uri, editor().selections),
  };
  for (const [name, command] of Object.entries(commands)) {
    const guarded = async (/** @type {unknown} */ clicked) => {
      try {
        await command(clicked);
      } catch (error) {
        if (!(error instanceof Problem)) throw error;
        void vscode.window.showErrorMessage(error.message);
      }
    };
    context.subscriptions.push(vscode.commands.registerCommand(name, guarded));
  }
}

function editor() {
  if (!vscode.window.activeTextEditor) throw new Problem("Open a file first.");
  return vscode.window.activeTextEditor;
}

/** @param {string[]} flags */
async function open(flags) {
  const folders = vscode.workspace.workspaceFolders ?? [];
  if (folders.length === 0) throw new Problem("Open a folder for Flywheel to work in.");
  const active = vscode.window.activeTextEditor?.document.uri;
  const folder =
    (active && vscode.workspace.getWorkspaceFolder(active)) ??
    (folders.length === 1 ? folders[0] : await vscode.window.showWorkspaceFolderPick());
  if (folder) launch(findProgram(), folder.uri.fsPath, flags);
}

/**
 * @param {vscode.Uri} file
 * @param {readonly vscode.Selection[]} selections
 */
async function ask(file, selections) {
  if (file.scheme !== "file") throw new Problem("Flywheel reads files on disk. Save this one first.");
  const program = findProgram();
  const folder = vscode.workspace.getWorkspaceFolder(file)?.uri.fsPath ?? path.dirname(file.fsPath);
  const name = path.relative(folder, file.fsPath);
  const ranges = selections.length ? [...new Set(selections.map(lines))] : [""];
  // Each on its own line, where a backtick in the name cannot pair with another.
  const mentions = ranges.map((range) => mention(name) + range).join("\n");
  const question = await vscode.window.showInputBox({
    title: `Ask Flywheel about ${name}${ranges.join("")}`,
    ignoreFocusOut: true,
  });
  if (!question?.trim()) return;
  const document = vscode.workspace.textDocuments.find((d) => d.uri.toString() === file.toString());
  if (document?.isDirty && !(await document.save())) {
    throw new Problem("The file could not be saved, and Flywheel reads it from disk.");
  }
  // With the mentions first, a question that starts with ! or / is not taken for a command.
  launch(program, folder, [`--prompt=${mentions}\n${question.replaceAll(VARIABLE, "$ {")}`]);
}

/** @param {vscode.Selection} selection */
function lines({ start, end }) {
  // Selecting whole lines leaves the end at the start of the next one.
  const last = end.character === 0 && end.line > start.line ? end.line : end.line + 1;
  return `:${start.line + 1}-${last}`;
}

/** @param {string} name */
function mention(name) {
  const spelled = `./${name.split(path.sep).join("/")}`;
  if (!/[\r\n]|`.*`/.test(spelled) && !spelled.includes(VARIABLE)) {
    if (!spelled.includes('"')) return `@"${spelled}"`;
    if (!/[^\S ]|\\|[，。、；！？）]/.test(spelled)) return `@${spelled.replaceAll(" ", "\\ ")}`;
  }
  throw new Problem("An @ mention cannot spell this file's name. Start a session and describe it.");
}

function findProgram() {
  const wanted = vscode.workspace.getConfiguration("flywheel").get("path", "flywheel");
  // Windows hands a .bat or .cmd to its shell.
  const file = process.platform === "win32" && !/\.exe$/i.test(wanted) ? `${wanted}.exe` : wanted;
  // A relative entry of PATH could find a program in the workspace.
  const folders = (process.env.PATH ?? "").split(path.delimiter).filter((f) => path.isAbsolute(f));
  const places = path.isAbsolute(file) ? [file] : folders.map((f) => path.join(f, file));
  const found = places.find((place) => fs.existsSync(place) && fs.statSync(place).isFile());
  if (!found) throw new Problem(`${wanted} was not found. Set flywheel.path to its full path.`);
  return found;
}

/**
 * @param {string} program
 * @param {string} folder
 * @param {string[]} flags
 */
function launch(program, folder, flags) {
  if (folder.includes(VARIABLE)) {
    throw new Problem("VS Code would rewrite this folder's name. Run flywheel there yourself.");
  }
  /** @type {string[]} */
  const own = vscode.workspace.getConfiguration("flywheel").get("arguments", []);
  const terminal = vscode.window.createTerminal({
    name: "Flywheel",
    shellPath: program,
    shellArgs: ["code", ...own, ...flags],
    cwd: folder,
    // Restoring the terminal with the window would send the question again.
    isTransient: true,
    // Extensions that type into each new terminal, to activate an environment, skip hidden ones.
    hideFromUser: true,
  });
  terminal.show();
}

module.exports = { activate };

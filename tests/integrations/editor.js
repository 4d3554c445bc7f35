// Runs one command of the extension against a stand-in for the editor, and prints what it did.
const Module = require("module");

const [, , extension, scene] = process.argv;
const { command, folder, file, selections, question, settings, dirty } = JSON.parse(scene);
const did = { errors: [], saved: false, terminal: null };
const commands = {};

class Uri {
  constructor(fsPath) {
    Object.assign(this, { fsPath, scheme: fsPath.startsWith("/") ? "file" : "untitled" });
  }
  toString() {
    return this.fsPath;
  }
}

const document = file && { uri: new Uri(file), isDirty: dirty, save: () => (did.saved = true) };
const root = folder && { uri: new Uri(folder) };
const at = (line, character) => ({ line, character });
const vscode = {
  Uri,
  commands: { registerCommand: (name, run) => (commands[name] = run) },
  workspace: {
    workspaceFolders: root ? [root] : undefined,
    textDocuments: [document],
    getWorkspaceFolder: () => root,
    getConfiguration: () => ({ get: (name, otherwise) => settings[name] ?? otherwise }),
  },
  window: {
    activeTextEditor: document && {
      document,
      selections: selections.map(([a, b, c, d]) => ({ start: at(a, b), end: at(c, d) })),
    },
    showInputBox: async () => question,
    showErrorMessage: (text) => did.errors.push(text),
    createTerminal: (options) => ({ show: () => (did.terminal = options) }),
  },
};

const load = Module._load;
Module._load = (name, ...rest) => (name === "vscode" ? vscode : load(name, ...rest));
require(extension).activate({ subscriptions: [] });
commands[command]().then(() => console.log(JSON.stringify({ ...did, commands: Object.keys(commands) })));

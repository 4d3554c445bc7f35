// Drives Flywheel with the protocol's TypeScript SDK, and prints every message that it sent.
// Arguments: the SDK's entry module, then the agent's command.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import { pathToFileURL } from "node:url";

const [entry, command, ...flags] = process.argv.slice(2);
const acp = await import(pathToFileURL(entry));
const child = spawn(command, flags, { stdio: ["pipe", "pipe", "inherit"] });
const [forSdk, forRecord] = Readable.toWeb(child.stdout).tee();
const recorded = new Response(forRecord).text();

const editor = {
  async requestPermission({ options }) {
    const { optionId } = options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  },
  async sessionUpdate({ sessionId, update }) {
    if (update.content?.text === "Endless") await agent.cancel({ sessionId });
  },
};
const stream = acp.ndJsonStream(Writable.toWeb(child.stdin), forSdk);
const agent = new acp.ClientSideConnection(() => editor, stream);

await agent.initialize({ protocolVersion: 1, clientCapabilities: {} });
const { sessionId } = await agent.newSession({ cwd: process.cwd(), mcpServers: [] });
for (const text of ["Edit it", "Go on for ever"]) {
  await agent.prompt({ sessionId, prompt: [{ type: "text", text }] });
}
child.stdin.end();
process.stdout.write(await recorded);

// Starts `einsmith lsp` for the .contraction files that VS Code opens.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

async function start() {
  const command = vscode.workspace.getConfiguration("einsmith").get("path");
  const options = { documentSelector: [{ language: "contraction" }] };
  client = new LanguageClient("einsmith", "einsmith", { command, args: ["lsp"] }, options);
  await client.start().catch(() => {
    vscode.window.showErrorMessage(`Cannot start "${command} lsp". Install einsmith, or set einsmith.path.`);
  });
}

async function stop() {
  if (client?.needsStop()) await client.stop();
}

exports.activate = (context) => {
  const restart = (change) => change.affectsConfiguration("einsmith.path") && stop().then(start);
  context.subscriptions.push(vscode.workspace.onDidChangeConfiguration(restart));
  return start();
};

exports.deactivate = stop;

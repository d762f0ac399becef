//! `einsmith lsp`: a language server on standard input and output.
//!
//! It holds only the texts that the editor sends. It reads no file and plans no kernel, so each answer is quick.

mod completion;
mod document;
mod names;
mod protocol;

use crate::api::Error;
use crate::api::error::contain;
use document::Document;
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use protocol::{Changed, Located, Opened};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

/// A text of more bytes is checked only once the editor pauses, so that a burst of edits is checked once.
const LARGE: usize = 32 << 10;
const PAUSE: Duration = Duration::from_millis(20);

/// Serves one editor until it says `exit` or goes away.
pub(crate) fn serve() -> miette::Result<()> {
    let (connection, threads) = Connection::stdio();
    let served = Server::default().run(&connection);
    drop(connection);
    // The reader waits for more input unless the session has ended in order.
    if served.as_ref().is_ok_and(|has_shut_down| *has_shut_down) {
        return threads.join().map_err(|error| miette::miette!("cannot talk to the editor: {error}"));
    }
    Err(match served {
        Ok(_) => miette::miette!("the editor's messages ended or were malformed before it asked for a shutdown"),
        Err(error) => miette::miette!(help = "an editor starts this command", "cannot talk to the editor: {error}"),
    })
}

#[derive(Default)]
struct Server {
    /// By URI.
    documents: HashMap<String, Document>,
    /// Those whose errors the editor has not been told since they changed.
    changed: BTreeSet<String>,
}

impl Server {
    /// Whether the editor asked for a shutdown.
    fn run(&mut self, connection: &Connection) -> Result<bool, Box<dyn std::error::Error>> {
        let (id, _) = connection.initialize_start()?;
        let capabilities = json!({
            "textDocumentSync": { "openClose": true, "change": protocol::INCREMENTAL },
            "hoverProvider": true,
            "definitionProvider": true,
            "completionProvider": { "triggerCharacters": ["["] },
            "documentFormattingProvider": true,
        });
        let server = json!({ "name": "einsmith", "version": env!("CARGO_PKG_VERSION") });
        connection.initialize_finish(id, json!({ "capabilities": capabilities, "serverInfo": server }))?;
        let mut has_shut_down = false;
        loop {
            let is_large = |uri| self.documents.get(uri).is_some_and(|document| document.text().len() > LARGE);
            let next =
                self.changed.iter().any(is_large).then(|| connection.receiver.recv_timeout(PAUSE).ok()).flatten();
            if !matches!(&next, Some(Message::Notification(it)) if it.method == "textDocument/didChange") {
                for uri in std::mem::take(&mut self.changed) {
                    connection.sender.send(self.diagnostics(uri).into())?;
                }
            }
            let Some(message) = next.or_else(|| connection.receiver.recv().ok()) else { break };
            match message {
                Message::Request(Request { id, .. }) if has_shut_down => {
                    let refusal =
                        Response::new_err(id, ErrorCode::InvalidRequest as i32, "it has shut down".to_owned());
                    connection.sender.send(refusal.into())?;
                }
                Message::Request(Request { id, method, .. }) if method == "shutdown" => {
                    has_shut_down = true;
                    connection.sender.send(Response::new_ok(id, ()).into())?;
                }
                Message::Request(request) => connection.sender.send(self.answer(request).into())?,
                Message::Notification(Notification { method, .. }) if method == "exit" => break,
                // No answer can say that a notification is malformed.
                Message::Notification(notification) => self.note(notification).unwrap_or_else(|it| eprintln!("{it}")),
                Message::Response(_) => {}
            }
        }
        Ok(has_shut_down)
    }

    fn note(&mut self, Notification { method, params }: Notification) -> Result<(), String> {
        let uri = match method.as_str() {
            "textDocument/didOpen" => {
                let Opened { text_document: it } = read(params)?;
                self.documents.insert(it.uri.clone(), Document::new(it.text, it.version));
                it.uri
            }
            "textDocument/didChange" => {
                let Changed { text_document: it, content_changes } = read(params)?;
                let document = self.documents.get_mut(&it.uri).ok_or_else(|| format!("{} is not open", it.uri))?;
                content_changes.into_iter().for_each(|change| document.edit(change, it.version));
                it.uri
            }
            "textDocument/didClose" => {
                let Opened { text_document: it } = read(params)?;
                self.documents.remove(&it.uri);
                it.uri
            }
            _ => return Ok(()),
        };
        self.changed.insert(uri);
        Ok(())
    }

    fn diagnostics(&self, uri: String) -> Notification {
        let document = self.documents.get(&uri);
        let found = document.map(|document| contain(|| Ok::<_, Error>(document.diagnostics(&uri))));
        let diagnostics = found.and_then(|found| found.inspect_err(|error| eprintln!("{error}")).ok());
        let mut params = json!({ "uri": uri, "diagnostics": diagnostics.unwrap_or_default() });
        document.and_then(|document| document.version).inspect(|version| params["version"] = json!(version));
        Notification::new("textDocument/publishDiagnostics".to_owned(), params)
    }

    fn answer(&self, Request { id, method, params }: Request) -> Response {
        let answer: fn(&Document, &str, usize) -> Option<Value> = match method.as_str() {
            "textDocument/hover" => |document, _, at| names::hover(document, at),
            "textDocument/definition" => names::definition,
            "textDocument/completion" => |document, _, at| Some(completion::complete(document, at).into()),
            "textDocument/formatting" => |document, _, _| document.formatting(),
            _ => return Response::new_err(id, ErrorCode::MethodNotFound as i32, format!("`{method}` is not served")),
        };
        let Located { text_document, position } = match read(params) {
            Ok(located) => located,
            Err(reason) => return Response::new_err(id, ErrorCode::InvalidParams as i32, reason),
        };
        let document = self.documents.get(&text_document.uri);
        let answer = |document: &Document| answer(document, &text_document.uri, document.offset(position));
        match contain(|| Ok::<_, Error>(document.and_then(answer))) {
            Ok(answer) => Response::new_ok(id, answer),
            Err(error) => Response::new_err(id, ErrorCode::InternalError as i32, error.to_string()),
        }
    }
}

fn read<T: DeserializeOwned>(params: Value) -> Result<T, String> {
    serde_json::from_value(params).map_err(|error| format!("the parameters are malformed: {error}"))
}

/// Asks all that an editor can of `text`, at about `count` places.
#[cfg(any(test, fuzzing))]
pub(crate) fn exercise(text: &str, count: usize) {
    let document = Document::new(text.to_owned(), None);
    std::hint::black_box((document.diagnostics("file:///fuzz"), document.formatting()));
    for (at, _) in text.char_indices().step_by(text.len() / count + 1).chain([(text.len(), ' ')]) {
        let answers = (names::hover(&document, at), names::definition(&document, "", at));
        std::hint::black_box((answers, completion::complete(&document, at)));
    }
}

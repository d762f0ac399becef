"""`einsmith lsp`, through pytest-lsp's client, which also holds each message against the protocol."""

import subprocess
import sys

import pytest

pytest_lsp = pytest.importorskip("pytest_lsp")
from lsprotocol import types  # noqa: E402

pytestmark = pytest.mark.asyncio(loop_scope="module")
SERVER = [sys.executable, "-m", "einsmith", "lsp"]
URI = "file:///my%20project/layer.contraction"
TEXT = """# Scales each row: größe 😀 <b>
contraction norm<T>(X: T[..., d], gain: T[d]) -> Y: T[..., d] {
    Y[..., d] = X[..., d] * rsqrt(mean[e](X[..., e] ^ 2)) * gain[d]
}

contraction layer(X: bf16[t, d], gain: bf16[d], W: bf16[n, d], scale: f32) -> Y: f32[t, n] {
    let N = norm(X, gain)
    let H[t, n] = sum[k](N[t, k] * W[n, k])
    Y[t, n] = max(H[t, n], 0) * scale

    sizes { t = 16, d = 512, n = 64 }
    schedule sm_80 { stages(2) }
}
"""


def position(text, offset):
    before = text[:offset].replace("\r\n", "\n").split("\n")
    return types.Position(len(before) - 1, len(before[-1].encode("utf-16-le")) // 2)


class Editor:
    """One open file. A place is given as a part of its text, with `|` at the cursor."""

    def __init__(self, client):
        self.client, self.text, self.version = client, "", 0
        self.document = types.TextDocumentIdentifier(URI)

    async def errors(self):
        # The errors of every edit come before the answer to a later request.
        await self.hover("|")
        return list(self.client.diagnostics[URI])

    def open(self, text):
        self.text, self.version = text, self.version + 1
        item = types.TextDocumentItem(URI, "contraction", self.version, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def edit(self, start, end, new):
        span = types.Range(position(self.text, start), position(self.text, end))
        self.text, self.version = self.text[:start] + new + self.text[end:], self.version + 1
        document = types.VersionedTextDocumentIdentifier(self.version, URI)
        change = types.TextDocumentContentChangePartial(span, new)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def replace(self, old, new):
        self.edit(self.text.index(old), self.text.index(old) + len(old), new)

    def at(self, place):
        return position(self.text, self.text.index(place.replace("|", "")) + place.index("|"))

    async def hover(self, place):
        found = await self.client.text_document_hover_async(types.HoverParams(self.document, self.at(place)))
        return found and found.contents.value

    async def definition(self, place):
        found = await self.client.text_document_definition_async(types.DefinitionParams(self.document, self.at(place)))
        return found and found.range.start

    async def completions(self, place):
        items = await self.client.text_document_completion_async(types.CompletionParams(self.document, self.at(place)))
        return [item.label for item in sorted(items, key=lambda item: item.sort_text)]

    async def formatting(self):
        options = types.DocumentFormattingParams(self.document, types.FormattingOptions(4, True))
        return await self.client.text_document_formatting_async(options)


@pytest_lsp.fixture(config=pytest_lsp.ClientServerConfig(server_command=SERVER), scope="module", loop_scope="module")
async def client(lsp_client: pytest_lsp.LanguageClient):
    await lsp_client.initialize_session(types.InitializeParams(pytest_lsp.client_capabilities("visual-studio-code")))
    yield
    await lsp_client.shutdown_session()


@pytest.fixture
def editor(client):
    return Editor(client)


@pytest.mark.parametrize(("ending", "comments"), [("\n", 0), ("\r\n", 0), ("\n", 10_000)])
async def test_errors_come_and_go_with_each_edit(editor, ending, comments):
    editor.open("\ufeff" + TEXT.replace("\n", ending) + "# more\n" * comments)
    unasked = await editor.client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    assert (unasked.version, list(unasked.diagnostics)) == (1, [])
    editor.replace("H[t, n], 0) * scale", "H[t, n], 0) * 😀 ** 2")
    editor.replace("* gain[d]", "* gian[d]")
    errors = await editor.errors()
    assert [it.range.start for it in errors] == [editor.at(it) for it in ("|gian", "|😀 **", "|** 2")]
    assert errors[0].range.end == editor.at("gian|") and "did you mean `gain`?" in errors[0].message
    editor.replace("😀 ** 2", "scale")
    editor.replace("gian", "gain")
    assert await editor.errors() == []


async def test_an_error_leads_to_the_declaration_and_goes_when_the_file_is_closed(editor):
    editor.open(TEXT.replace("W[n, k]", "W[k]"))
    [error] = await editor.errors()
    assert error.related_information[0].location.range.start == editor.at("|W: bf16")
    editor.client.text_document_did_close(types.DidCloseTextDocumentParams(editor.document))
    assert await editor.errors() == []
    assert await editor.hover("let |H") is None


async def test_hover_gives_types_and_extents_also_beside_an_error(editor):
    for text in TEXT, TEXT.replace("* scale\n", "* scale *\n"):
        editor.open(text)
        assert "let H: f32[t, n]" in await editor.hover("let |H")
        assert "[16, 512], or 16.4 kB" in await editor.hover("N|[t, k]")
        assert "`sum` reduces. Its extent is `d`. In the first `sizes` block it is 512" in await editor.hover("n, |k]")
        assert "An extent of `W`, `Y`" in await editor.hover("bf16[|n")
        assert "scale: f32" in await editor.hover("* sc|ale")
        assert "größe 😀 \\<b>" in await editor.hover("= |norm")
        assert "max(a, b)" in await editor.hover("|max(H") and "mean[k](x)" in await editor.hover("|mean")
        assert "float of 16 bits" in await editor.hover("X: |bf16")
        assert await editor.hover("# Sca|les") is None


async def test_definitions(editor):
    editor.open(TEXT)
    for use, declaration in [
        ("max(|H[t", "let |H"),
        ("= no|rm(X", "contraction |norm"),
        ("norm(|X, gain)", "layer(|X"),
        ("= |X[..., d]", "<T>(|X"),
        ("W[n, k|]", "sum[|k]"),
        ("N[|t, k]", "let H[|t"),
        ("let H[|t", "X: bf16[|t"),
        ("|d = 512", "bf16[t, |d]"),
        ("gain: |T", "<|T>"),
    ]:
        assert await editor.definition(use) == editor.at(declaration), use
    assert await editor.definition("|rsqrt") is None
    editor.replace("norm(X, gain)", "norm(X, gain = gain)")
    assert await editor.definition("|gain = gain") == editor.at("|gain: T[d]")
    assert await editor.definition("gain = |gain") == editor.at("|gain: bf16")


async def test_completion_follows_the_place_in_a_half_typed_file(editor):
    editor.open(TEXT[: TEXT.index("    Y[t, n] = max")] + "    Y[t, n] = sig")
    words = await editor.completions("= sig|")
    assert {"H", "N", "W", "scale", "norm", "sigmoid", "sum", "bf16"} <= set(words) and "layer" not in words
    editor.replace("= sig", "= H[")
    assert (await editor.completions("= H[|"))[:3] == ["t", "n", "d"]
    editor.replace("= H[", "= sum[j](X[t, ")
    assert "j" in await editor.completions("(X[t, |")
    editor.open(TEXT)
    assert "N" not in await editor.completions("* ga|in[d]")
    assert {"T", "f32"} <= set(await editor.completions("gain: |T")) and "exp" not in await editor.completions("X: |bf")
    assert "gfx942" in await editor.completions("schedule sm|")
    assert "tile" in await editor.completions("{ st|ages")
    assert await editor.completions("# Sca|les") == []
    assert await editor.completions("}\n|\ncontraction") == ["contraction"]


async def test_formatting(editor):
    editor.open(TEXT.replace("    let", "let").replace(" * ", "*").replace("\n", "\r\n"))
    [edit] = await editor.formatting()
    assert edit.new_text == TEXT.replace("\n", "\r\n")
    assert edit.range == types.Range(types.Position(0, 0), position(TEXT, len(TEXT)))
    editor.open(TEXT)
    assert not await editor.formatting()
    editor.replace("* scale\n", "* \n")
    assert await editor.formatting() is None


async def test_a_file_is_typed_one_character_at_a_time(editor):
    editor.open("")
    for length, letter in enumerate(TEXT):
        editor.edit(length, length, letter)
        cursor = position(editor.text, length + 1)
        await editor.client.text_document_completion_async(types.CompletionParams(editor.document, cursor))
        await editor.client.text_document_hover_async(types.HoverParams(editor.document, cursor))
    assert await editor.errors() == []


@pytest.mark.parametrize("sent", [b"", b"hello\n", b"Content-Length: 2\r\n\r\n{]"])
async def test_what_is_no_editor_gets_an_error(sent):
    ended = subprocess.run(SERVER, input=sent, capture_output=True, timeout=20)
    assert (ended.returncode, ended.stdout) == (1, b"") and b"editor" in ended.stderr

"""From a cell to what its writer said: no markup, no quoted mails, and ordinary letters.

Each text is treated alone, so no record bears on another. Exports ship this code, and so it needs
only the standard library.
"""

import re
import unicodedata
from html.parser import HTMLParser

_BLOCKS = "address article blockquote body br center div footer h1 h2 h3 h4 h5 h6 header hr html li"
_BLOCKS += " ol p pre section table tbody td th thead tr ul"
_UNSHOWN = "head script style title xml"
_INLINE = "a b em font i img meta o:p small span strong sub sup u"
_TAG_NAMES = "|".join(f"{_BLOCKS} {_UNSHOWN} {_INLINE}".split())
_OPENING_TAG = re.compile(
    rf"<(?:!doctype [^<>]*|(?:{_TAG_NAMES})(?:\s[^<>=]*=[^<>]*)?\s?/?)>", re.I
)
_CLOSING_TAG = re.compile(rf"</(?:{_TAG_NAMES})>|<br\s?/?>", re.I)

_SAID = (
    "wrote|writes|schrieb|a écrit|escribió|ha scritto|schreef|escreveu|skrev|napisał|написал|写道"
)
_ATTRIBUTION = re.compile(rf".{{0,200}}(?:{_SAID})[^:]{{0,100}}[:\uff1a]", re.I)
_DATED = re.compile(r"\d{1,2}:\d\d|\w@\w")
_DIVIDER = re.compile(
    r"-{2,} ?(?:original|forwarded|ursprüngliche|weitergeleitete|message|mensaje)\b[^-]{0,30}-{2,}"
    r"|begin forwarded message:",
    re.I,
)
_SENDER = re.compile(r"\*?(?:from|von|de|da|van) ?:", re.I)
_HEADER = re.compile(
    r"\*?(?:from|sent|date|to|cc|subject|von|gesendet|datum|an|betreff|de|envoyé|à|objet|enviado"
    r"|para|asunto|da|inviato|oggetto|van|verzonden|aan|onderwerp) ?:|_{10,}$",
    re.I,
)
_COURTESY = re.compile(
    r"\b(?i:hi|hello|dear|hallo|bonjour|thanks|regards|cheers|best)\b[ ,\n]{0,4}(?:[A-Z]\w+ ?){0,2}"
)
# A new part with no other words only points at the rest.
_POINTERS = frozenset(
    """a about above advise after again all an and any anything are as asap at attached attention
    below bump can check chasing could deal do email follow following for forward forwarded
    forwarding from fw fwd fyi get handle have hear help here i in info information into is issue it
    just kind kindly look mail many me message my news note of on one over per please pls previous
    problem question re read reminder reply request respond same see someone still take team thank
    that the there this thread to up update updates us waiting we what with would you your
    bitte danke dessous ci merci siehe unten voir""".split()  # noqa: SIM905
)
_EMOJI = re.compile("[\U0001f000-\U0001faff\u2600-\u27bf\u2b00-\u2bff\ufe0f]+")
_LONGEST_ACRONYM = 5


def cleaned(text: str) -> str:
    """Return the text that a model should read. A plain one stays as it is."""
    said = _shown(text) if "<" in text and _is_html(text.strip()) else text
    if not said.isascii():  # A vocabulary has neither wide letters nor a word with its emoji.
        said = _EMOJI.sub(r" \g<0> ", unicodedata.normalize("NFKC", said))
    if "\n" in said:
        said = _new_part(said)
    if said.isupper() and len(said) > _LONGEST_ACRONYM:
        said = said.lower()
    return said.strip() or text


def _is_html(text: str) -> bool:
    """Tell markup from a text about markup, whose first tag follows a space or a quotation mark."""
    if not (first := _OPENING_TAG.search(text)) or not _CLOSING_TAG.search(text):
        return False
    before = text[: first.start()]
    is_broken_line = first[0].lower().startswith("<br") and not text[first.end() :].startswith(" ")
    if before[-1:] in ("`", "'", '"', "(", "=") or (before.endswith(" ") and not is_broken_line):
        return False
    return text.endswith(">") or bool(re.search("(?i)<(?:html|body|br|div|p)\\b", text))


class _Page(HTMLParser):
    """What a mail program would show, with quotations marked as in plain text."""

    def __init__(self) -> None:
        super().__init__()
        self.lines, self._hidden, self._quoted = [""], 0, 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "blockquote" and ("type", "cite") in attrs:
            self.lines.append("Somebody wrote:")
        self._at(tag, 1)

    def handle_endtag(self, tag: str) -> None:
        self._at(tag, -1)

    def handle_data(self, data: str) -> None:
        if not self._hidden and (self.lines[-1] or data.strip()):
            self.lines[-1] = (self.lines[-1] or "> " * bool(self._quoted)) + data

    def _at(self, tag: str, step: int) -> None:
        self._hidden = max(0, self._hidden + step * (tag in _UNSHOWN.split())) * (tag != "body")
        self._quoted = max(0, self._quoted + step * (tag == "blockquote"))
        if tag in _BLOCKS.split():
            self.lines.append("")


def _shown(html: str) -> str:
    page = _Page()
    try:
        page.feed(html)
        page.close()
    except AssertionError:  # Python's parser rejects some declarations in this way.
        return html
    lines = (" ".join(line.split()) for block in page.lines for line in block.splitlines())
    return "\n".join(filter(None, lines))


def _new_part(text: str) -> str:
    """Drop the quoted history, unless the rest only points at it. Then the next mail counts too."""
    kept = ""
    for _ in range(5):
        new, history = _split([line.strip() for line in text.splitlines() if line.strip()])
        if not history:
            return f"{kept}\n{text}".strip()
        kept = "\n".join([kept, *new]).strip()
        if {*re.findall(r"[^\W\d_]+", _COURTESY.sub(" ", kept).casefold())} - _POINTERS:
            return kept
        text = "\n".join(history)
    return f"{kept}\n{text}"


def _split(lines: list[str]) -> tuple[list[str], list[str]]:
    """Return the new lines and the quoted ones. Only a mail's heading makes `>` a quotation."""
    for at, line in enumerate(lines):
        if line.startswith(">"):
            continue
        for count in (1, 2) if re.match(r"(?:On|Am|Le|El|Il|Op) .*\d", line) else (1,):
            heading, rest = " ".join(lines[at : at + count]), lines[at + count :]
            if rest and len(heading) < 300 and _ATTRIBUTION.fullmatch(heading):
                if rest[0].startswith(">"):  # Answers may stand below and between the quotations.
                    quoted = [one[1:].strip() for one in rest if one.startswith(">")]
                    return lines[:at] + [one for one in rest if not one.startswith(">")], quoted
                if _DATED.search(heading):
                    return lines[:at], rest
        has_headers = (
            _SENDER.match(line) and sum(bool(_HEADER.match(one)) for one in lines[at : at + 4]) > 2
        )
        if _DIVIDER.fullmatch(line) or (has_headers and at):
            new = [one for one in lines[:at] if one.strip("_")]
            rest = [one.lstrip("> ") for one in lines[at + (not has_headers) :]]
            return new, [one for one in rest if not _HEADER.match(one)]
    return lines, []

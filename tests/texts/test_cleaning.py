import pytest
from hypothesis import given
from hypothesis import strategies as st

from fktke_flwr.texts.cleaning import cleaned

NEW, OLD = "Where is my parcel?", "My card was stolen."


@pytest.mark.parametrize(
    "mail",
    [
        "<!DOCTYPE html><html><head><style>p"
        f" {{color: red}}</style></head><body><p>{NEW}</p></body></html>",
        '<div dir="ltr"><span style="font:x">Where&nbsp;is <b>my</b> parcel?</span></div>',
        f"{NEW}<br><br>",
        f'<div>{NEW}</div><blockquote type="cite"><div>{OLD}</div></blockquote>',
        f"<p>{NEW}</p><div>On Friday, Ann wrote:</div><blockquote><p>{OLD}</p></blockquote>",
        f"{NEW}\n\nOn Friday, Ann wrote:\n> {OLD}\n>> Hello",
        f"On Friday, Ann wrote:\r\n> {OLD}\r\n\r\n{NEW}",
        f"{NEW}\n\nOn Fri, 3 Jan 2025 at 10:02, Ann <ann@example.org>\nwrote:\n\n{OLD}",
        f"{NEW}\n\nAm 3. Januar schrieb Ann:\n> {OLD}",
        f"{NEW}\n-----Original Message-----\nFrom: Ann\n{OLD}",
        f"{NEW}\n________________________________\nFrom: Ann\nSent: Friday\nTo: Help\nSubject:"
        f" Card\n\n{OLD}",
        "".join(chr(ord(sign) + 0xFEE0) if sign != " " else "\u3000" for sign in NEW),
    ],
)
def test_a_mail_is_read_as_its_new_part(mail):
    assert cleaned(mail) == NEW


@pytest.mark.parametrize("new", ["", "See below.", "Hi Tom,\nany update on this?\nThanks, Ann Lee"])
def test_a_new_part_that_only_points_at_the_rest_keeps_the_mail_before(new):
    read = cleaned(f"{new}\n\nOn Friday, Ann wrote:\n> {OLD}\n> On Monday, Bo wrote:\n>> {NEW}")
    assert read == f"{new}\n{OLD}".strip()


@pytest.mark.parametrize(
    "text",
    [
        "if a < b and c > d, stop",
        "a<b and c>d",
        "Why is my <div> not centred? I close it with </div>",
        "What does the <br> tag do?",
        "`<b>bold</b>` shows as it is typed",
        "List<String> names = new ArrayList<>();",
        "<note><to>Ann</to></note>",
        "> npm install\n> it failed with EACCES",
        "It printed this:\n> Segmentation fault",
        "From: my point of view\nthis is wrong",
        "The doctor wrote:\ntake two a day",
        "PIN",
        "30°C &amp; rising",
    ],
)
def test_a_text_that_only_looks_like_markup_or_a_quotation_loses_nothing(text):
    assert cleaned(text) == text


def test_shouting_and_emoji_are_read_as_words():
    assert cleaned("WO IST MEIN PAKET?") == "wo ist mein paket?"
    assert cleaned("It is broken😡again").split() == ["It", "is", "broken", "😡", "again"]


@given(
    st.lists(
        st.sampled_from(["<p>", "</p>", "<![x", "<br>", "\n", "> ", "Ann wrote:", "a", "<head>"])
    ).map("".join)
)
def test_no_text_is_cleaned_to_nothing(text):
    assert bool(cleaned(text).strip()) == bool(text.strip())

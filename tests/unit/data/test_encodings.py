"""Text in every form of Unicode reads as it was written."""

import pytest

from frozencal.errors import InputError
from frozencal.files import read_text

UNICODE_FORMS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def reread(tmp_path):
    def reread(text, encoding):
        (tmp_path / "t").write_bytes(text.encode(encoding))
        return read_text(tmp_path / "t")

    return reread


@pytest.mark.parametrize("start", ["BMI", "ID3", "MZ"])
def test_a_table_may_start_like_a_binary_file(reread, start):
    table = f"{start},path,label\n21,a.jpg,bénin\n"
    assert reread(table, "utf-8") == table


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("form", UNICODE_FORMS)
@pytest.mark.parametrize(
    "text",
    [
        "a: 1",
        "id,label\n" + "100234,1\n100235,0\n" * 30,
        "path,метка\n" + "1.jpg,кошка\n" * 9,
        "# coding: cp1251\nname: é\n",
    ],
    ids=["short", "digits", "Cyrillic", "stale declaration"],
)
def test_unicode_is_read_with_or_without_a_mark(reread, text, form, mark):
    assert reread(mark + text, form) == text


@pytest.mark.parametrize("form", UNICODE_FORMS[1:4])
def test_a_form_that_the_first_bytes_do_not_show_is_not_misread(reread, form):
    assert reread("\ufeff" + "файл,метка\n", form) == "файл,метка\n"
    with pytest.raises(InputError, match="is not text"):
        reread("файл,метка\n", form)

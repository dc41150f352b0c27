"""Text in Windows-1252 and in every form of Unicode reads as it was written."""

import random

import pytest

from frozencal.files import read_text

WESTERN_LABELS = {
    "French": "élève lièvre poète zèbre forêt mûre île maïs œuf cœur garçon lésion chien",
    "German": "Bär Löwe Käse Tür Straße Äpfel Öl Übergröße bösartig weiß Hund",
    "Spanish": "niño araña árbol pájaro señales revés pingüino maíz sí perro",
    "Portuguese": "maçã pão leão pássaro coração pêssego ônibus três ecrã gato",
    "Italian": "caffè città tè virtù papà perché più però così cane",
    "Nordic": "bjørn får ræv høne æble blåbær sjö häst kärpänen þorskur fjörður",
    "capitals": "ATUALIZAÇÕES CORAÇÃO LISÄÄ BINÄÄRISET VÓÓR ÉLÈVE OTHER",
    "signs": "µm 20°C €5 £10 m² ½ men’s “good” A–B Škoda één",  # noqa: RUF001
}
UNICODE_FORMS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def reread(tmp_path):
    def reread(text, encoding):
        (tmp_path / "t").write_bytes(text.encode(encoding))
        return read_text(tmp_path / "t")

    return reread


@pytest.mark.parametrize("language", WESTERN_LABELS)
def test_western_labels_are_never_taken_for_others(reread, language):
    chance, words = random.Random(0), WESTERN_LABELS[language].split()
    for _ in range(30):
        labels, rows = chance.sample(words, 2), chance.choice([2, 12, 60])
        table = "path,label\n" + "".join(f"im/{n}.jpg,{labels[n % 2]}\n" for n in range(rows))
        assert reread(table, "cp1252") == table


@pytest.mark.parametrize("start", ["BMI", "ID3", "MZ"])
def test_a_table_may_start_like_a_binary_file(reread, start):
    table = f"{start},path,label\n21,a.jpg,bénin\n"
    assert reread(table, "cp1252") == reread(table, "utf-8") == table


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("form", UNICODE_FORMS)
@pytest.mark.parametrize(
    "text",
    [
        "a: 1",
        "id,label\n" + "100234,1\n100235,0\n" * 30,
        "файл,метка\n" + "1.jpg,кошка\n" * 9,
        "# coding: cp1251\nname: é\n",
    ],
    ids=["short", "digits", "Cyrillic", "stale declaration"],
)
def test_unicode_is_read_with_or_without_a_mark(reread, text, form, mark):
    assert reread(mark + text, form) == text

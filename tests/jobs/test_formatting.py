from jobs.formatting import format_count, format_table


def test_a_noun_agrees_with_its_count():
    assert [format_count(count, "row") for count in (0, 1, 1200)] == ["0 rows", "1 row", "1,200 rows"]
    assert format_count(2, "address", "addresses") == "2 addresses"


def test_a_table_aligns_integers_to_the_right_and_text_to_the_left():
    table = format_table(["Stage", "In", "Note"], [["extract", 1800, "a"], ["dedup", 9, ""]])
    assert table.splitlines() == ["Stage       In  Note", "extract  1,800  a", "dedup        9"]


def test_a_cell_is_not_wrapped_or_interpreted(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = "[bold]name[/bold] :smile: " * 30
    assert format_table(["Name"], [[f"{text}\x1b[2J"]]).splitlines() == ["Name", rf"{text}\x1b[2J"]

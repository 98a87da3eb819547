import zipfile

import pandas as pd
import pytest

import polyrec

SPACES = 'xmlns:office="urn:office" xmlns:table="urn:table" xmlns:text="urn:text"'


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_an_open_document_workbook_is_read(tmp_path):
    def row(*texts):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return "<table:table-row>" + "".join(map(cell.format, texts)) + "</table:table-row>"

    rows = row("user", "item") + row("ada", "tea") + row("ada", "jam") + row("bo", "tea")
    sheet = f'<office:body><office:spreadsheet><table:table table:name="Orders">{rows}</table:table>'
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        ending = "</office:spreadsheet></office:body></office:document-content>"
        book.writestr("content.xml", f"<office:document-content {SPACES}>{sheet}{ending}")
    reading = polyrec.inspect(tmp_path / "book.ods")
    assert (reading.users, reading.items, reading.events) == (2, 2, 3)


def test_a_zip_of_a_workbook_is_read_whatever_its_capitals_and_beside_excels_lock(tmp_path):
    pd.DataFrame({"user": ["ada", "ada"], "item": ["tea", "jam"]}).to_excel(tmp_path / "book.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "orders.zip", "w") as archive:
        archive.write(tmp_path / "book.xlsx", "ORDERS.XLSX")
        archive.writestr("~$ORDERS.xlsx", "a lock")
    assert polyrec.inspect(tmp_path / "orders.zip").events == 2

import polyrec
from tests import planted


def test_a_condition_on_a_longer_name_does_not_make_a_column_text(tmp_path):
    rows = [("ada", "tea", "$4", "$9"), ("ada", "jam", "$12", "$19"), ("bo", "jam", "$12", "$19")]
    log = planted.write_csv(tmp_path / "log.csv", ["user", "item", "price", "list_price"], rows)
    assert polyrec.inspect(log, where="price > 5 AND list_price LIKE '$%'").events == 2

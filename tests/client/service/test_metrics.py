"""The counts that the service's processes share."""

from prometheus_client.parser import text_string_to_metric_families

from client.service.counts import MAX_SERIES, Counts, make_tables, read_tables
from client.service.metrics import BundleInfo, Metrics


def test_the_report_sums_every_process_and_those_before_them():
    tables = make_tables(2)
    for number, seconds in (0, 0.001), (1, 0.002), (0, 60):
        Metrics(tables, number).replied("/v1/rank", 200, seconds)
    families = text_string_to_metric_families(Metrics(tables, 1).report(BundleInfo(None, None)).decode())
    values = {(sample.name, sample.labels.get("le")): sample.value for family in families for sample in family.samples}
    at_most = [values["polyrec_request_seconds_bucket", bound] for bound in ("0.0005", "0.001", "5.0", "+Inf")]
    assert at_most == [0, 1, 2, 3]
    assert values["polyrec_request_seconds_count", None] == 3
    assert round(values["polyrec_request_seconds_sum", None], 6) == 60.003


def test_series_past_the_limits_are_counted_together():
    tables = make_tables(1)
    counts = Counts(tables, 0)
    for number in range(MAX_SERIES + 5):
        counts.add(("answers", str(number)))
    counts.add(("answer_events", "é" * 200))
    values = dict(read_tables(tables))
    assert len(values) == MAX_SERIES + 2
    assert (values["answers", "other"], values["answer_events", "other"]) == (5, 1)

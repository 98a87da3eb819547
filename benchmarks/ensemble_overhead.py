"""What Polyrec adds to Triton's own cost: `python -m benchmarks.ensemble_overhead BUNDLE`.

One server holds the real ensemble and one of five Python models that only pass a string on.
"""

import sys
import tempfile
from pathlib import Path

from msgspec import structs

from benchmarks.timing import in_turns
from client.commands.bench import sample_queries
from client.connection import Endpoint
from client.paths import Ensemble, Steps, pack
from retrieval.query import Query
from retrieval.recommender import open_pipeline
from retrieval.wire import ANSWER, QUERY, text_column
from tests.servers import address, triton
from triton_repo.configs import ensemble_config, ports, step_config, write_model
from triton_repo.repository import link_repository

TARGET = 1.5
PASS_ON = """
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        return [triton.InferenceResponse([triton.Tensor({output!r}, r.inputs()[0].as_numpy())]) for r in requests]
"""


def write_idle_ensemble(repository: Path) -> None:
    names = [QUERY, "a", "b", "c", "d", ANSWER]
    example, steps = dict.fromkeys(names, text_column([b""])), []
    for step in range(5):
        given, output = names[step : step + 2]
        steps.append(step_config(f"idle{step}", "python", ports(example, [given]), ports(example, [output])))
        (write_model(repository, steps[-1], {}) / "model.py").write_text(PASS_ON.format(output=output))
    ensemble = ensemble_config(steps, "")
    ensemble.name = "idle"
    write_model(repository, ensemble, {})


def main(bundle: Path) -> None:
    local = open_pipeline(bundle)
    queries = sample_queries(local, Query())
    with tempfile.TemporaryDirectory() as scratch:
        link_repository(bundle, Path(scratch))
        write_idle_ensemble(Path(scratch))
        with triton(Path(scratch)) as at:
            server = Ensemble(Endpoint(address(at), 5, None))
            works = {
                "in process": local.answer,
                "idle ensemble": lambda query: server.triton.infer("idle", pack([query])).as_numpy(ANSWER),
                "ensemble": server.answer,
                "steps": Steps(server, bundle).answer,
                "in process, k = 1,000": lambda query: local.answer(structs.replace(query, k=1000)),
                "ensemble, k = 1,000": lambda query: server.answer(structs.replace(query, k=1000)),
            }
            timed = in_turns(
                {name: lambda n, work=work: work(queries[n % len(queries)]) for name, work in works.items()}
            )
    p50 = {name: own.p50 for name, own in timed.items()}
    for name, figure in p50.items():
        print(f"{name:<24}{figure:.3f} ms")
    ratio = p50["ensemble"] / (p50["in process"] + p50["idle ensemble"])
    print(f"ensemble / (in process + idle ensemble) = {ratio:.2f}; the target is at most {TARGET}")
    sys.exit(int(ratio > TARGET))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

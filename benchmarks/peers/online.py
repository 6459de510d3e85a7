"""polars-online on the same files, in an environment of its own.

Usage: online.py kalman|rls INPUT          prints the seconds that the table takes, once in memory
       online.py kalman|rls INPUT OUTPUT   from a .csv or .parquet file to a .jsonl or .parquet one
"""

import sys
import time

import polars as pl
import polars_online as po

COMMON = {"targets": ["y"], "features": ["x0", "x1", "x2"], "group": "key", "half_life": 300.0}
SPECS = {
    "kalman": po.spec.kalman("fit", coef_half_life=300.0, emit_sigma=True, **COMMON),
    "rls": po.spec.rls("fit", emit_sigma=True, **COMMON),
}


def main(model: str, source: str, output: str | None = None) -> None:
    specs = [SPECS[model]]
    rows = pl.scan_csv(source) if source.endswith(".csv") else pl.scan_parquet(source)
    if output is None:
        table, seconds = rows.collect(), []
        for _ in range(3):
            start = time.perf_counter()
            po.ModelBank(specs).fit_predict(table)
            seconds.append(time.perf_counter() - start)
        print(min(seconds))
        return
    fit = pl.col("fit").struct
    fitted = rows.online.fit_predict(specs).select("key", "time", fit.field("pred_y", "sigma_y"), "y")
    (fitted.sink_parquet if output.endswith(".parquet") else fitted.sink_ndjson)(output)


if __name__ == "__main__":
    main(*sys.argv[1:])

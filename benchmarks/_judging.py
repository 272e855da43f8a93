"""Have the product's own SQL judge studies that NumPy drew."""

import duckdb
import numpy as np
import pyarrow as pa

MARGIN = 0.05


def judge(
    connection: duckdb.DuckDBPyConnection,
    contrasts: np.ndarray,
    *,
    bound: float = 1,
    margin: float = MARGIN,
) -> dict[str, np.ndarray]:
    """From contrasts of shape (studies, effects, tasks), columns of shape (studies, effects).

    The effects of one study are one family.
    """
    studies, effects, tasks = contrasts.shape
    ids = np.arange(studies * effects).repeat(tasks)
    connection.register("drawn", pa.table({"row_id": ids, "contrast": contrasts.ravel()}))
    columns = connection.execute(f"""
        with
            contrasts as (
                select *, null as cluster, contrast as low, contrast as high, 0 as errors from drawn
            ),
            effects as (
                select row_id, row_id // {effects} as family, {margin} as margin, 1 as better,
                    {bound}::double as bound, 1 as span, 1 as task_share, false as is_gated,
                    true as is_sound, false as is_suite, 0.05 as alpha,
                    false as is_incomplete, false as has_errors
                from range({studies * effects}) as rows(row_id)
            )
        select verdict, ci_low, ci_high, p_value from _verdicts('effects', 'contrasts') order by row_id
    """).fetchnumpy()
    return {name: column.reshape(studies, effects) for name, column in columns.items()}

from cpu_report import MEBIBYTE, Figures, Outcome, markdown


def timed(*samples_ms: float) -> Figures:
    return Figures(first_result_s=0.5, error=1e-6, peak_bytes=40 * MEBIBYTE, samples_ms=list(samples_ms))


def test_larger_exports_stay_out_of_the_mean_and_show_their_growth() -> None:
    outcomes = [
        Outcome("a", None, 2 * MEBIBYTE, {"Outpace": timed(1, 2, 9), "onnxruntime": timed(16)}, {}),
        Outcome("b", None, MEBIBYTE, {"Outpace": timed(6), "onnxruntime": timed(12)}, {"Outpace": timed(4)}),
        Outcome("a10", "a", 21 * MEBIBYTE, {"Outpace": timed(20), "onnxruntime": timed(10)}, {}),
    ]
    lines = markdown(outcomes).splitlines()
    assert "| a | 16.0 | 2.00 | 8.00x | 1.0e-06 |" in lines
    assert "| Geometric mean |  |  | **4.00x** |  |" in lines
    assert "| b | 4.00 | 1.50x | 1.0e-06 |" in lines
    assert "| a | 40 | 40 | 0.50 | 0.50 |" in lines
    assert "| a10 | 10.0 | 20.0 | 0.50x | 1.0e-06 | 21 | 10.5x |" in lines

import pandas as pd
import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.risk.positions import Positions

KNOWN, WANTED = ["NA", "000001", "=A", "MSFT"], {"NA": 0.6, "000001": -0.125}
FRAME = pd.DataFrame({"symbol": list(WANTED), "weight": list(WANTED.values())})


def weights(folder, text, name="positions.csv", encoding="utf-8"):
    (folder / name).write_text(text, encoding=encoding)
    return Positions(str(folder / name)).weights(KNOWN)


@pytest.mark.parametrize(
    "text",
    [
        "symbol,weight\nNA,0.6\n000001,-0.125",
        "My book, at the close\n\nWeight;Note;Ticker\r\n0,6;long;NA\r\n-0,125;;000001\r\n;;\r\n",
        'symbol\tweight\nna\t60%\n="000001"\t(12.5%)\nSOLD\t0\n',
        "Symbol,Weight (%)\nNA,40\n# another lot\n000001,−12.5\nNA,20\nCash,52.5\nTotal,100\n",
    ],
)
def test_files_as_people_write_them(tmp_path, text):
    assert weights(tmp_path, text, encoding="utf-16") == pytest.approx(WANTED)


def test_other_containers(tmp_path):
    FRAME.to_excel(tmp_path / "a.xlsx", startrow=2)
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_json(tmp_path / "a.json", orient="records")
    pd.Series(WANTED).to_json(tmp_path / "b.json")
    for source in (*map(str, tmp_path.iterdir()), FRAME, FRAME.set_index("symbol"), WANTED, pd.Series(WANTED)):
        assert Positions(source).weights(KNOWN) == pytest.approx(WANTED)
    assert weights(tmp_path, "symbol,weight\n'=A,1\n") == {"=A": 1}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("NA,0,6", "line 2: 3 cells"),
        ("NA,0.6\nMSFT,", "line 3: there is no weight"),
        ("NA,inf", "line 2: there is no weight"),
        ("NA,half", "line 2: 'half' is not a number"),
        ('NA,"1,250"', "decimal mark or a thousands mark"),
        ("MSTF,1", "(?s)line 2.*MSFT"),
        (",1", "line 2"),
        ("NA,1\nNA,-1", "no position"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        weights(tmp_path, f"symbol,weight\n{rows}\n")
    with pytest.raises(InputError, match="no columns symbol and weight"):
        weights(tmp_path, f"symbol,shares\n{rows}\n")

"""Made-up prices in the layouts that vendors and tools export."""

import json

import pytest

from tests.forecasting.reading.support import (
    COLUMNS,
    HEADER,
    as_csv,
    assert_same,
    inspected,
    made_up,
    read,
    refusal,
    rows,
    write,
)
from tests.support.paths import shared

DAILY, HOURLY = made_up(), made_up(60, "h", "2024-02-12 09:00")
OHLC, OHLCV = "{o},{h},{l},{c}", "{o},{h},{l},{c},{v}"
DAY, TIME = "{t:%Y-%m-%d}", "{t:%Y-%m-%d %H:%M:%S}"

# name: (what stands above the rows, a row, and optionally what stands below)
DAILY_LAYOUTS = {
    "alpha vantage": (",1. open,2. high,3. low,4. close,5. adjusted close,6. volume", f"{DAY},{OHLC},1.5,{{v}}"),
    "barchart": (
        "Time,Open,High,Low,Last,Change,%Chg,Volume,Open Int",
        "{t:%m/%d/%Y}," + OHLC + ",1.5,+0.1%,{v},77",
        '"Downloaded from Barchart.com as of 04-02-2024 10:00am CDT"',
    ),
    "bloomberg": (
        "Security,ACME US Equity\nStart Date,2/5/2024 0:00\nPeriod,D\n\nDates,PX_OPEN,PX_HIGH,PX_LOW,PX_LAST,PX_VOLUME",
        "{t:%m/%d/%Y}," + OHLCV,
    ),
    "coinmarketcap": (
        "timeOpen;timeClose;timeHigh;timeLow;name;open;high;low;close;volume;marketCap;timestamp",
        f'"{DAY}T00:00:00.000Z";"{DAY}T23:59:59.999Z";"{DAY}T07:00:00.000Z";"{DAY}T02:00:00.000Z";"2781";'
        f'{{o}};{{h}};{{l}};{{c}};{{v}};99{{v}}.5;"{DAY}T23:59:59.999Z"',
    ),
    "csmar": (
        "Stkcd,Trddt,Opnprc,Hiprc,Loprc,Clsprc,Dnshrtrd\n证券代码,交易日期,开,高,低,收,量\n没有单位,没有单位,元,元,元,元,股",
        f"000001,{DAY},{OHLCV}",
    ),
    "eastmoney": (
        "日期,股票代码,名称,收盘价,最高价,最低价,开盘价,前收盘,涨跌额,换手率,成交量",
        DAY + ",'600000,浦发,{c},{h},{l},{o},1.5,None,0.1,{v}",
    ),
    "finam": (
        "<TICKER>;<PER>;<DATE>;<TIME>;<OPEN>;<HIGH>;<LOW>;<CLOSE>;<VOL>",
        "SBER;D;{t:%d/%m/%y};000000;{o};{h};{l};{c};{v}",
    ),
    "google finance": ("Date,Open,High,Low,Close,Volume", "{t.day}-{t:%b-%y}," + OHLCV),
    "investing, chinese": (
        '"日期","收盘","开盘","高","低","交易量","涨跌幅"',
        '"{t.year}年{t.month}月{t.day}日","{c:,}","{o:,}","{h:,}","{l:,}","{v}","0.1%"',
    ),
    "investing, old": (
        '"Date","Price","Open","High","Low","Vol.","Change %"',
        '"{t:%b %d, %Y}","{c:,}","{o:,}","{h:,}","{l:,}","{v:,}","-"',
        '"","Highest:1,600.10","Lowest:1,400.00","Difference:200.10","Average:1,500.00","Change %:1.2"',
    ),
    "features": (
        "Date,Year,Month,Day,Period,Open,High,Low,Close,Volume",
        DAY + ",{t.year},{t.month},{t.day},5," + OHLCV,
    ),
    "kaggle": ("date,open,high,low,close,volume,Name", f"{DAY},{OHLCV},AAL"),
    "macrotrends": (
        "Data Download\nACME - Historical Price and Volume Data\n" + "A note, with commas, here.\n\n" * 40 + HEADER,
        f"{DAY},{OHLCV}",
    ),
    "markdown": (
        "| Date | Open | High | Low | Close | Volume |\n|---|---|---|---|---|---|",
        "| " + DAY + " | {o} | {h} | {l} | {c} | {v} |",
    ),
    "metastock": ("<TICKER>,<DTYYMMDD>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>", "ACME,{t:%y%m%d}," + OHLCV),
    "nse": (
        '"Date ","series ","OPEN ","HIGH ","LOW ","PREV. CLOSE ","ltp ","close ","vwap ","52W H ","52W L ","VOLUME "',
        '"{t:%d-%b-%Y}","EQ","{o:,}","{h:,}","{l:,}","1.0","2.0","{c:,}","3.0","4.0","5.0","{v:,}"',
    ),
    "pandas printed": (
        "            Open  High  Low  Close  Adj Close  Volume\nDate",
        DAY + "  {o}  {h}  {l}  {c}  1.5  {v}",
    ),
    "quandl": (
        "Date,Open,High,Low,Close,Volume,Ex-Dividend,Adj. Open,Adj. High,Adj. Low,Adj. Close,Adj. Volume",
        f"{DAY},{OHLCV},0,1,3,1,2,5",
    ),
    "quantmod": (
        '"Index" "LOW.Open" "LOW.High" "LOW.Low" "LOW.Close" "LOW.Volume" "LOW.Adjusted"',
        DAY + " {o} {h} {l} {c} {v} 1.5",
    ),
    "r write.table": ('"Open","High","Low","Close","Volume"', f'"{DAY}",{OHLCV}'),
    "r row numbers": ('"date","open","high","low","close","volume"', f'"{{i}}",{DAY},{OHLCV}'),
    "repeated columns": ("Date,Open,High,Low,Close,Close,Volume,Date", f"{DAY},{OHLC},{{c}},{{v}},{DAY}"),
    "split date": ("Year,Month,Day,Open,High,Low,Close,Volume", "{t.year},{t.month},{t.day}," + OHLCV),
    "stooq": (
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>",
        "AAPL.US,D,{t:%Y%m%d},000000," + OHLCV + ",0",
    ),
    "stooq, polish": ("Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen", f"{DAY},{OHLCV}"),
    "tdx without header": ("", "{t:%Y/%m/%d}\t{o}\t{h}\t{l}\t{c}\t{v}\t{a}", "数据来源:通达信"),
    "tiingo": (
        "date,close,high,low,open,volume,adjClose,adjHigh,adjLow,adjOpen,adjVolume",
        DAY + "T00:00:00.000Z,{c},{h},{l},{o},{v},2,3,1,2,5",
    ),
    "tonghuashun": (
        "时间\t开盘\t最高\t最低\t收盘\t涨幅\t总手\t换手%\t",
        DAY + ",三\t{o}\t{h}\t{l}\t{c}\t+1.2%\t{v:,}\t0.5\t",
    ),
    "totals": ("Report\nRows,30\n\n" + HEADER.strip(), f"{DAY},{OHLCV}", "Total,1,2,3,4,5\nAverage,1,2,3,4,5\n,,,,,"),
    "wind": (
        "S_INFO_WINDCODE,TRADE_DT,S_DQ_PRECLOSE,S_DQ_OPEN,S_DQ_HIGH,S_DQ_LOW,S_DQ_CLOSE,S_DQ_VOLUME,S_DQ_ADJCLOSE",
        "600000.SH,{t:%Y%m%d},1.5," + OHLCV + ",9.5",
    ),
    "wind excel": (
        "代码,名称,日期,开盘价(元),最高价(元),最低价(元),收盘价(元),成交量(股)",
        f"600000.SH,浦发,{DAY},{OHLCV}",
        ",,,,,,,\n数据来源：Wind,,,,,,,",
    ),
    "wsj": ("Date, Open, High, Low, Close, Volume", "{t:%m/%d/%y}, {o}, {h}, {l}, {c}, {v}"),
    "yahoo page": (
        "Date\tOpen\tHigh\tLow\tClose*\tAdj Close**\tVolume",
        "{t:%b %d, %Y}\t{o:,}\t{h:,}\t{l:,}\t{c:,}\t1.5\t{v:,}",
    ),
    "yahoo without header": ("", f"{DAY},{OHLC},{{l}},{{v}}"),
    "yfinance history": (
        "Date,Open,High,Low,Close,Volume,Dividends,Stock Splits",
        f"{DAY} 00:00:00-05:00,{OHLCV},0.0,0.0",
    ),
    "yfinance reset index": (
        "Date,Close,High,Low,Open,Volume\n,AAPL,AAPL,AAPL,AAPL,AAPL",
        DAY + ",{c},{h},{l},{o},{v}",
    ),
    "yfinance numeric ticker": (
        "Price,Close,High,Low,Open,Volume\nTicker,300112,300112,300112,300112,300112\nDate,,,,,",
        DAY + ",{c},{h},{l},{o},{v}",
    ),
}
HOURLY_LAYOUTS = {
    "baostock": ("date,time,code,open,high,low,close,volume", DAY + ",{t:%Y%m%d%H%M%S}000,sh.600000," + OHLCV),
    "binance": ("", "{s}000," + OHLCV + ",{s}999,{a},77,1.5,2.5,0"),
    "binance, microseconds": ("", "{s}000000," + OHLCV + ",{s}999999,{a},77,1.5,2.5,0"),
    "binance futures": (
        "open_time,open,high,low,close,volume,close_time,quote_volume,count,taker_buy_volume",
        "{s}000," + OHLCV + ",{s}999,{a},7,1.5",
    ),
    "bitfinex": ("", "{s}000,{o},{c},{h},{l},{v}"),
    "ccxt in pandas": (",0,1,2,3,4,5", "{i},{s}000," + OHLCV),
    "coinbase": ("", "{s},{l},{h},{o},{c},{v}"),
    "cryptodatadownload": (
        "https://www.CryptoDataDownload.com\nunix,date,symbol,open,high,low,close,Volume BTC,Volume USD",
        f"{{s}},{TIME},BTC/USD,{OHLCV},{{a}}",
    ),
    "cryptodatadownload, mislabelled": (
        "unix,date,symbol,open,high,low,close,Volume USD,Volume BTC",
        f"{{s}},{TIME},BTC/USD,{OHLCV},{{a}}",
    ),
    "databento": (
        "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol",
        "{s}000000000,34,1,77," + OHLCV + ",ESH4",
    ),
    "dukascopy local": ("Local time,Open,High,Low,Close,Volume", "{t:%d.%m.%Y %H:%M:%S}.000 GMT+0200," + OHLCV),
    "excel": ("Date,Time,Open,High,Low,Close,Volume", "{t.month}/{t.day}/{t.year},{t:%I:%M:%S %p}," + OHLCV),
    "firstrate": ("", f"{TIME},{OHLCV}"),
    "forex tester": (
        "<TICKER>,<DTYYYYMMDD>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>",
        "EURUSD,{t:%Y%m%d,%H%M%S}," + OHLCV,
    ),
    "fxcm": (
        "DateTime,BidOpen,BidHigh,BidLow,BidClose,AskOpen,AskHigh,AskLow,AskClose,Volume",
        "{t:%m/%d/%Y %H:%M:%S}.000," + OHLC + ",2,3,1,2,{v}",
    ),
    "histdata": ("", "{t:%Y%m%d %H%M%S};{o};{h};{l};{c};{v}"),
    "interactive brokers": (
        "date,open,high,low,close,volume,average,barCount",
        "{t:%Y%m%d  %H:%M:%S} US/Eastern," + OHLCV + ",1.5,7",
    ),
    "javascript": (HEADER.strip(), "{t:%a %b %d %Y %H:%M:%S} GMT+0530 (India Standard Time)," + OHLCV),
    "kaggle bitcoin": (
        "Timestamp,Open,High,Low,Close,Volume_(BTC),Volume_(Currency),Weighted_Price",
        "{s}.0," + OHLCV + ",{a},{c}",
    ),
    "kraken": ("", "{s}," + OHLCV + ",77"),
    "metatrader 4": ("", "{t:%Y.%m.%d,%H:%M}," + OHLCV),
    "metatrader 5 api": (",time,open,high,low,close,tick_volume,spread,real_volume", f"{{i}},{TIME},{OHLCV},3,0"),
    "nse intraday": ("", "NIFTY,{t:%Y%m%d,%H:%M}," + OHLCV + ",0"),
    "oanda": ("time,volume,complete,o,h,l,c", "{t:%Y-%m-%dT%H:%M:%S}.000000000Z,{v},True," + OHLC),
    "oanda, flattened": (
        "time,volume,mid.o,mid.h,mid.l,mid.c,bid.o,bid.h,bid.l,bid.c",
        TIME + ",{v}," + OHLC + ",2,3,1,2",
    ),
    "polygon": ("v,vw,o,c,h,l,t,n", "{v},1.5,{o},{c},{h},{l},{s}000,7"),
    "sierra chart": (
        "Date, Time, Open, High, Low, Last, Volume, NumberOfTrades, BidVolume, AskVolume",
        "{t.year}/{t.month}/{t.day}, {t:%H:%M:%S}, {o}, {h}, {l}, {c}, {v}, 1, 2, 3",
    ),
    "spaces": ("Datetime Open High Low Close Volume", TIME + " {o} {h} {l} {c} {v}"),
    "stripped zeros": ("Date,Time,Open,High,Low,Close,Volume", "{t:%Y%m%d},{t.hour}0000," + OHLCV),
    "tdx minutes": (
        "600000 浦发银行 60分钟线 不复权\n      日期\t    时间\t    开盘\t    最高\t    最低\t    收盘\t    成交量",
        "{t:%Y/%m/%d\t%H%M}\t{o}\t{h}\t{l}\t{c}\t{v}",
        "#数据来源:通达信",
    ),
    "tdx minutes without header": ("", "{t:%Y/%m/%d,%H%M}," + OHLCV + ",{a}"),
    "tradingview": (
        "time,open,high,low,close,MA,Volume,Volume MA",
        "{t:%Y-%m-%dT%H:%M:%S}+08:00," + OHLC + ",NaN,{v},NaN",
    ),
    "two dates": ("trade_date,trade_time,open,high,low,close,vol", "{t:%Y%m%d}," + f"{TIME},{OHLCV}"),
    "unnamed index": (",open,high,low,close,volume", f"{TIME},{OHLCV}"),
}


@pytest.mark.parametrize("name", [*DAILY_LAYOUTS, *HOURLY_LAYOUTS])
def test_a_layout_is_read_with_no_settings(tmp_path, name):
    bars = DAILY if name in DAILY_LAYOUTS else HOURLY
    above, row, *below = (DAILY_LAYOUTS | HOURLY_LAYOUTS)[name]
    found = read(write(tmp_path / "x.csv", (above and above + "\n") + rows(bars, row) + "".join(below)))
    assert_same(found, bars)
    assert found.symbol.nunique() == 1
    if "{a}" in row:
        assert found.amount.tolist() == [round(v * c, 2) for v, c in zip(bars.volume, bars.close, strict=True)]


def test_real_exports_give_their_expected_bars():
    for name, expected in json.loads(shared("data/bars/exports.expected.json").read_text()).items():
        (series,) = inspected(shared(f"data/bars/exports/{name}"))["series"]
        ends = {end: {key: series[end][key] for key in COLUMNS} for end in ("first", "last")}
        assert {"rows": series["rows"], **ends} == expected, name


ALPHA, BETA = made_up(seed=1), made_up(level=20, seed=2)
FIELDS = ["Close", "High", "Low", "Open", "Volume"]


@pytest.mark.parametrize(
    "header",
    [
        lambda f, s: f"Price,{','.join(f)}\nTicker,{','.join(s)}\nDate{',' * 10}",
        lambda f, s: f"Ticker,{','.join(s)}\nPrice,{','.join(f)}\nDate{',' * 10}",
        lambda f, s: f",{','.join(f)}\n,{','.join(s)}\nDate{',' * 10}",
        lambda f, s: f",A,,,,,LOW,,,,\nDate,{','.join(f)}",
        lambda f, s: "Date," + ",".join(f"{a}_{b}" for a, b in zip(f, s, strict=True)),
        lambda f, s: "Date," + ",".join(f"{b}.{a}" for a, b in zip(f, s, strict=True)),
        lambda f, s: "\"('Date', '')\"," + ",".join(f'"{pair}"' for pair in zip(f, s, strict=True)),
    ],
)
def test_a_wide_table_gives_each_symbol(tmp_path, header):
    left = rows(ALPHA, DAY + ",{c},{h},{l},{o},{v}").splitlines()
    right = [",,,,"] * 5 + rows(BETA[5:], "{c},{h},{l},{o},{v}").splitlines()  # listed later
    body = "\n".join(map(",".join, zip(left, right, strict=True)))
    path = write(tmp_path / "x.csv", header(FIELDS * 2, ["A"] * 5 + ["LOW"] * 5) + "\n" + body)
    found = read(path)
    assert_same(found[found.symbol == "A"], ALPHA)
    assert_same(found[found.symbol == "LOW"], BETA[5:])
    assert inspected(path)["repairs"]["blank_cells"] == 0


def test_a_long_table_keeps_symbols_as_text(tmp_path):
    lines = [rows(bars, f"{symbol},{DAY},{OHLCV}") for symbol, bars in [("000001", ALPHA), ("NA", BETA)]]
    interleaved = sorted("".join(lines).splitlines(), key=lambda line: line.split(",")[1])
    found = read(write(tmp_path / "x.csv", "code," + HEADER + "\n".join(interleaved)))
    assert_same(found[found.symbol == "000001"], ALPHA)
    assert_same(found[found.symbol == "NA"], BETA)


def test_symbols_in_an_unknown_column_are_not_merged(tmp_path):
    body = rows(ALPHA, f"a,{DAY},{OHLCV}") + rows(BETA, f"b,{DAY},{OHLCV}")
    path = write(tmp_path / "x.csv", "papier," + HEADER + body)
    assert "data.columns: {symbol: NAME}" in refusal(path)
    assert read(path, columns={"symbol": "papier"}).symbol.unique().tolist() == ["a", "b"]


def test_columns_maps_unknown_names(tmp_path):
    path = write(tmp_path / "x.csv", "Title\nwhen,p1,p2,p3,p4,n\n" + rows(DAILY, f"{DAY},{OHLCV}"))
    assert refusal(path).startswith("x.csv, line 2: no column for open, high, low, close among 'when', 'p1'")
    names = dict(zip(COLUMNS, ["when", "p1", "p2", "p3", "p4", "n"], strict=True))
    assert_same(read(path, columns=names), DAILY)
    assert_same(read(path, columns={name: role for role, name in names.items()}), DAILY)
    assert_same(read(path, columns={role: number for number, role in enumerate(COLUMNS, 1)}), DAILY)


def test_columns_overrules_the_table_and_a_slip_is_refused(tmp_path):
    path = write(tmp_path / "x.csv", "Date,Open,High,Low,Close,Adj Close\n" + rows(DAILY, f"{DAY},{OHLC},{{l}}"))
    assert read(path, columns={"close": "adj close"}).close.tolist() == DAILY.low.tolist()
    assert "no file has a column named 'Adj Clos'" in refusal(path, columns={"close": "Adj Clos"})


def test_volume_and_amount_stand_in_for_each_other(tmp_path):
    def bars(names):
        return read(write(tmp_path / "x.csv", f"date,open,high,low,close,{names}\n2024-01-02,10,30,10,30,100\n"))

    assert bars("volume").loc[0, ["volume", "amount"]].tolist() == [100, 2000]
    assert bars("Volume USD").loc[0, ["volume", "amount"]].tolist() == [5, 100]
    assert bars("amount").loc[0, ["volume", "amount"]].tolist() == [0, 0]


def test_a_turnover_rate_is_not_an_amount(tmp_path):
    body = "".join(f"{line},{float(line.split(',')[-1]) / 4e9:.9f}\n" for line in rows(DAILY, f"{DAY},{OHLCV}").split())
    path = write(tmp_path / "x.csv", HEADER.strip() + ",turnover\n" + body)
    assert "amount" not in inspected(path)["layouts"][0]["columns"]


@pytest.mark.parametrize("wrap", ["{};;".format, lambda line: '"' + line.replace('"', '""') + '"'])
def test_a_file_that_excel_took_for_one_column_is_read(tmp_path, wrap):
    lines = (HEADER + rows(DAILY, DAY + ',"{o:,}",{h},{l},{c},{v}')).splitlines()
    assert_same(read(write(tmp_path / "x.csv", "\n".join(map(wrap, lines)))), DAILY)


def test_files_joined_end_to_end_are_read(tmp_path):
    parts = [f"\ufeffMy export\n{as_csv(part)}Source: a broker\n" for part in (DAILY[:10], DAILY[10:])]
    assert_same(read(write(tmp_path / "x.csv", "".join(parts))), DAILY)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2024-03-30,1,2,1,abc,5", "in close, 'abc' is not a number"),
        ("2024-02-31,1,2,1,2,5", "'2024-02-31' is not a date or time"),
        ("2024-03-30,1,2,1,2", "5 cells where the table has 6"),
        ("2024-03-30,1,500.5,2,1,2,5", "7 cells where the table has 6"),
        ("Rate limit exceeded", "'Rate limit exceeded' is not a bar"),
        ('2024-03-30,1,2,1,2,"5', "a quote opens here and is not closed"),
        ('2024-03-30,"1,5",2,1,2,5', "in open, '1,5' is not a number with a decimal point"),
    ],
)
def test_a_bad_line_is_refused_with_its_number(tmp_path, line, cause):
    lines = as_csv(DAILY).splitlines()
    path = write(tmp_path / "x.csv", "\n".join([*lines[:5], "", *lines[5:20], line, *lines[20:]]))
    assert refusal(path).startswith(f"x.csv, line 22: {cause}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        (HEADER, "it has a header and no rows"),
        ("Dear reader,\nthese are my notes.\n", "found neither a header"),
        ("<!DOCTYPE html><html>", "a web page"),
        ("date,close\n2024-01-02,1.5\n2024-01-03,1.6\n", "a table of closes alone"),
        ("date,open,high,low,close\n" + rows(DAILY, f"{DAY},{OHLCV}"), "the header has 5 names, but the rows have 6"),
        ("2024-02-31,1.5,2.5,1.5,2.5,5\n" + rows(DAILY, f"{DAY},{OHLCV}"), "line 1: '2024-02-31' is not a date"),
        (as_csv(DAILY) + "2024-04-01;1.5;2.5;1.5;2.5;5\n", "line 32: '2024-04-01;1.5;2.5;1.5;2.5;5' looks like a bar"),
        (rows(DAILY, DAY + ",{v},{o},{h},{l},{c}"), "data.columns: {timestamp: 1"),
        (HEADER + rows(DAILY, DAY + ",{o},{l},{h},{c},{v}"), "the high is below the low in most bars"),
        ("date,open,high,low,close,open,high,low,close\n" + rows(DAILY, f"{DAY},{OHLC},2,3,1,2"), "several times"),
    ],
)
def test_what_is_not_a_table_of_bars_is_refused(tmp_path, content, cause):
    message = refusal(write(tmp_path / "x.csv", content))
    assert message.startswith("x.csv")
    assert cause in message

"""The table of column names. Case, spaces, punctuation and accents do not count."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from stagetune.training.forecasting.reading.settings import FIELDS

NAMES = {  # within a role, an earlier name wins over a later one
    "timestamp": """
        timestamps timestamp datetime datetimes dateandtime date dates tradedate tradingdate tradingday tradeday
        tradetime time opentime starttime timeopen bartime candlebegintime timeperiodstart windowstart tsevent
        localtime gmttime utctime dtyyyymmdd dtyymmdd tradedt yyyymmdd pricedate quotedate timestart start period
        day dt ts t traddt trddt date1 hhmmss unix unixtime unixtimestamp epoch bob
        candledatetimeutc historicaldate datadate dlycaldt ds
        日期时间 日期 交易日期 交易日 时间 交易时间 时间戳 开盘时间 時間 日付 日時 날짜 일자
        datum zeit uhrzeit fecha hora data heure ora czas tarih дата время
        closetime endtime timeclose eob
    """,
    "symbol": """
        symbol ticker tickersymbol tscode stockcode symbolcode securitycode instrument instrumentid pair code
        secid seccode sinfowindcode windcode thscode orderbookid stkcd tckrsymb ric tic sym stock stockid asset
        股票代码 证券代码 代码 合约代码 合约 交易对 證券代號 股票代號 銘柄コード 종목코드
        permno isin contract security coin name company indexname eodindexname 股票名称 证券名称 证券简称 名称
    """,
    "open": """
        open openprice opening openingprice priceopen pxopen eodopenindexval openprc opnprc opnpric prcod dlyopen
        o first 开盘 开 开盘价 今开 今开盘 開盤 開盤價 始値 시가 eröffnung eroeffnung eröffnungskurs eröffn erster
        ouverture ouv apertura abertura otwarcie açılış откр открытие
    """,
    "high": """
        high highprice highest highestprice pricehigh pxhigh eodhighindexval dayhigh hiprc hghpric askhi prchd h hi
        dlyhigh max maximum 最高 高 最高价 最高價 高値 고가 hoch tageshoch höchst plushaut haut máximo máxima máx
        massimo najwyższy yüksek макс максимум
    """,
    "low": """
        low lowprice lowest lowestprice pricelow pxlow eodlowindexval daylow loprc lwpric bidlo prcld l lo
        dlylow min minimum 最低 低 最低价 最低價 安値 저가 tief tagestief tiefst plusbas bas mínimo mínima mín najniższy
        düşük мин минимум
    """,
    "close": """
        close closeprice closing closingprice priceclose pxclose eodcloseindexval closelast pxlast clsprc clspric c
        dlyclose prccd trdprc1 prc
        收盘 收 收盘价 今收 今收盘 收盤 收盤價 終値 종가 schluss schlusskurs clôture fermeture cierre fechamento
        chiusura zamknięcie kapanış закрытие
        last lastprice latest ltp price 最新价 zuletzt letzter dernier último şimdi цена settle settlement
        tradeprice
    """,
    "volume": """
        volume vol basevolume volumebase baseassetvolume volumefrom realvolume totalvolume tradevolume tradedvolume
        volumetraded tradingvolume pxvolume sharestraded noofshares tottrdqty ttltradgvol totaltradedquantity
        numberofshares dnshrtrd turnovervol ttltrdqnty acvoluns cshtrd dlyvol quantity qty qnty vo v
        成交量 量 交易量 总手 成交股数 成交股數 成交数量 出来高 거래량 volumen stücke volumi wolumen hacim объём
        tickvolume tickvol tickqty
    """,
    "amount": """
        amount amt quotevolume volumequote quoteassetvolume quotevol volccyquote volumeto volumecurrency dollarvolume
        money totalturnover turnovervalue tradedvalue valuetraded tottrdval ttltrfval dnvaltrd qav
        candleacctradeprice acctradeprice trnovruns va
        成交额 成交金额 金额 交易额 成交額 成交金額 売買代金 거래대금 turnover value umsatz
    """,
    "year": "year yyyy 年",
    "month": "month 月",
    "hour": "hour 时",
    "minute": "minute 分",
}
VARIANTS = (  # what may tell apart the instruments of one symbol, in the order in which they join its name
    "series srs sctysrs class shareclass instrument instrumenttype securitytype assettype fininstrmtp type 证券类型",
    "iid",
    "exchange exch market venue board boardid segment mic 交易所 市场",
    "expiry expirydate expirydt expiration expirationdate xprydt maturity contractmonth deliverymonth 交割月份 到期日",
    "strike strikeprice strikepr strkpric 行权价",
    "optiontype optiontyp optntp putcall callput right",
    "currency ccy",
    "isin cusip sedol instrumentid",  # a split or a roll may change these
)
IDENTITY = len(VARIANTS)
"""The kind of a column that stays with a security for life, as a ticker does not."""

_IDENTITY = re.compile(
    r"(security|sec|s|company|firm|entity|item|unique|series|asset|stock|share|fund|issue|perm|con|gv)(id|key|no)"
    r"|(u|uu|ts|timeseries|symbol|ticker|product|fsym)id|item|entity|lpermno|(composite)?figi|permaticker|infocode|dscd"
)
_CURRENCIES = "usd usdt usdc busd fdusd dai eur gbp jpy cny rmb hkd krw aud cad chf inr try brl 元 美元"
CURRENCIES = frozenset(_CURRENCIES.split())

# These are a column's name only on their own: "Price" is a close, and "Strike Price" is not.
_TOO_COMMON = re.compile(r"first|last|latest|price|max|min|maximum|minimum|hi|lo|bas|value|data|day|period|start")
_ANOTHER_THING = re.compile(
    r"(?<![a-z])(prev|previous|pre|prior|next|adj|adjusted|int|interest|time|date|change|chg|pct|percent|ratio|rate|"
    r"avg|average|ma\d*|sma|ema|week|wk|52\w*|year|ytd|limit|taker|buy|sell|lag\d*|return|log|diff|q\d\d|"
    r"div|dividends?|split|deliv\w*)(?![a-z])|%|昨"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_RUN_TOGETHER = re.compile(r"^(bid|ask|mid)(?=open|high|low|close)|^(open|high|low|close)(?=(bid|ask|mid)$)", re.I)
_NUMBERING = re.compile(r"^\d[a-z]?\. ")


@dataclass(frozen=True)
class Meaning:
    role: str
    rank: int

    qualifier: str = ""
    """The rest of the name: the AAPL of AAPL.Open, the USD of Volume (USD), the Bid of BidOpen."""

    @property
    def is_another_thing(self) -> bool:
        """Such as Prev Close or Open Interest."""
        return _ANOTHER_THING.search(self.qualifier.lower()) is not None


Candidates = Mapping[str, list[tuple[int, Meaning]]]
"""By role: the columns that may have it, best name first."""


@lru_cache(maxsize=1 << 16)
def key(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name.casefold().replace("%", "pct").replace("ı", "i"))
    return "".join(filter(str.isalnum, letters))


_KNOWN = {key(name): Meaning(role, rank) for role, names in NAMES.items() for rank, name in enumerate(names.split())}

_VARIANT_KINDS = {key(name): kind for kind, names in enumerate(VARIANTS) for name in names.split()}


def variant_kind(name: str) -> int | None:
    return IDENTITY if _IDENTITY.fullmatch(key(name)) else _VARIANT_KINDS.get(key(name))


@lru_cache(maxsize=1 << 16)
def recognise(cell: str) -> Meaning | None:
    text = _NUMBERING.sub("", unicodedata.normalize("NFKC", cell[:200]).strip())
    if known := _KNOWN.get(key(text)):
        return known
    text = _RUN_TOGETHER.sub(r"\g<0> ", text)
    words = list(_WORD.finditer(text))
    for count in range(min(3, len(words) - 1), 0, -1):
        head, tail = words[count - 1].end(), words[-count].start()
        splits = [(text[:head], text[head:]), (text[tail:], text[:tail])]
        splits.sort(key=lambda split: split[0].isupper())  # in LOW_Open the capitals are the symbol
        for part, rest in splits:
            known = _KNOWN.get(key(part))
            if known and _can_be_qualified(known, key(part), rest):
                return Meaning(known.role, known.rank, rest.strip(" \t_.,:;|/-()[]{}<>'\""))
    return None


def _can_be_qualified(name: Meaning, word: str, rest: str) -> bool:
    in_brackets = re.fullmatch(r"\s*[(\[].*[)\]]\s*", rest) is not None
    is_distinct = not _TOO_COMMON.fullmatch(word) and (len(word) > 2 or not word.isascii())
    return in_brackets or key(rest) in ("bid", "ask", "mid") or (is_distinct and name.role in (*FIELDS, "timestamp"))

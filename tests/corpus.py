"""Text for tests. All of it is our own, so every checkout tests the same rows."""

import random

from command import ROOT

SENTENCES = (ROOT / "examples" / "sentences.txt").read_text().splitlines()
AWKWARD = [
    "",
    " ",
    "a",
    "CAFÉ Øl 한글",
    "red東京のfox",
    "tea[SEP]pot",
    "note\0book",
    "line\nbreak\u2028here",
    "🙂 x" * 9,
]
FOREIGN = [
    "Der Zug fährt heute ohne Halt bis Köln.",
    "Wir haben den Schlüssel im Garten gefunden.",
    "La boulangerie ferme plus tôt le dimanche.",
    "Où as-tu rangé les clés du grenier ?",
    "¿Cuánto cuesta el billete de vuelta?",
    "Mañana lloverá en toda la costa.",
    "Il caffè si è raffreddato sul tavolo.",
    "A ponte estará fechada até sexta-feira.",
    "Żółty autobus spóźnił się kwadrans.",
    "Yarın sabah pazara gideceğiz.",
    "Hôm nay trời nóng hơn hôm qua.",
    "Kesho tutakwenda sokoni mapema.",
    "Библиотека закрыта на ремонт до мая.",
    "Завтра зранку піде сніг.",
    "Το πλοίο φεύγει στις οκτώ.",
    "وصل القطار متأخرا هذا الصباح.",
    "החנות סגורה היום בערב.",
    "आज बाज़ार में बहुत भीड़ थी।",
    "วันนี้ฝนตกหนัก มาก",
    "这家 饭馆 的 面条 很 好吃。",
    "明天 下午 我们 去 图书馆。",
    "駅まで 歩いて 十分 かかります。",
    "오늘은 버스가 늦게 왔어요.",
]
# None of these is among the rows on which --dtype auto tries a model.
REPLIES = ["no", "NO", "Nope", "yes", "Yeah", "Ok", "Oh", "Wow", "Hello", "Thanks", "Thank you", "What", "Me", "Stop"]
REPLIES += ["Non", "Nein", "Sí", "Нет", "是", "はい", "네", "لا", "b", "Q", "ii", "N/A", "etc", "Mr", "lol", "🙂"]
ENDINGS = ["", "", ".", ".", "?", "!", ")", ",", ":", "…", "?!", " ?", " -", "'", ").", "%", "\n", "！", "!!!"]


def mixed(count, seed=0, longest=12):
    """Rows of 1 to `longest` sentences, most of them short and some repeated."""
    rng = random.Random(seed)
    return [" ".join(rng.choices(SENTENCES, k=1 + int(longest * rng.random() ** 4))) for _ in range(count)]


def fragment(rng, most_words):
    words = rng.choice(SENTENCES + FOREIGN).split()
    start = rng.randrange(len(words))
    return " ".join(words[start : start + rng.randint(1, most_words)])


def distinct(count, make, first=()):
    rng, rows = random.Random(0), dict.fromkeys(first)
    while len(rows) < count:
        rows[make(rng)] = None
    return list(rows)


def short_row(rng):
    reply, number = rng.choice(REPLIES), str(rng.choice([rng.randrange(2, 9), rng.randrange(39, 100), 1999]))
    row = rng.choice([reply, reply, number, fragment(rng, 1), fragment(rng, 3)]) + rng.choice(ENDINGS)
    return rng.choice([*[row] * 8, f"{row} {row}", f"({row}"])


def short_rows(count):
    """Very short, odd and multilingual rows, which are the hardest on 16-bit arithmetic."""
    return distinct(count, short_row, AWKWARD + FOREIGN)


def real_text(passages, sentences):
    """The fixed rows, and so many different long and short ones, spliced from them."""

    def spliced(pieces):
        return lambda rng: " ".join(fragment(rng, 9) for _ in range(rng.randint(1, pieces)))

    fixed = [*SENTENCES, *AWKWARD, " ".join(SENTENCES), " ".join(SENTENCES * 6)]
    return fixed + distinct(passages, spliced(30)) + distinct(sentences, spliced(2))

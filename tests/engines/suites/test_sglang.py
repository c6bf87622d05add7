"""What a team's SGLang tests look like."""

from sglang_engine import ask, start

ENGINES = []


def test_sound():
    engine = start()
    ask(engine)
    engine.shutdown()


def test_keeps_engine():
    ENGINES.append(start())


def test_victim():
    start().shutdown()

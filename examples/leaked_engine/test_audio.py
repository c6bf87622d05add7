from engine import Engine


def transcribe(engine):
    raise TimeoutError("the engine gave no transcript")


def test_starts_and_stops():
    engine = Engine()
    try:
        assert engine.process.poll() is None
    finally:
        engine.shut_down()


def test_smoke():
    engine = Engine()
    assert transcribe(engine)
    engine.shut_down()

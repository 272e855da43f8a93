from whyloop.traces.store.keys import KeySet


def test_only_whole_keys_are_found_even_where_they_share_a_bucket(monkeypatch):
    monkeypatch.setattr("whyloop.traces.store.keys._BUCKETS", 2)
    keys = KeySet(str(number) for number in range(100, 200))
    assert [number for number in range(2000) if str(number) in keys] == list(range(100, 200))
    assert keys and not KeySet([])

import threading

from tokenq.batch_server import scratch


def test_a_sweep_takes_what_was_left_and_never_a_folder_that_is_being_made(tmp_path, monkeypatch):
    (left := tmp_path / "tmp-left").mkdir()
    sweep, make = threading.Thread(target=scratch.sweep, args=[tmp_path]), scratch.mkdtemp

    def make_during_a_sweep(dir):
        path = make(dir=dir)
        sweep.start()
        sweep.join(0.1)
        return path

    monkeypatch.setattr(scratch, "mkdtemp", make_during_a_sweep)
    with scratch.folder(tmp_path) as folder:
        sweep.join()
        scratch.sweep(tmp_path)
        assert (folder.exists(), left.exists()) == (True, False)
    assert not folder.exists()

from contextlib import closing

import pytest

from tokenq_schemas.errors import LimitReached
from tokenq_schemas.openai.batches import NewBatch
from tokenq_store.database.batches import Batches
from tokenq_store.database.connection import Database
from tokenq_store.database.settings import DatabaseSettings


def test_a_retry_counts_among_a_tenants_unfinished_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenq_store.database.batches.MAX_ACTIVE_BATCHES", 1)
    with closing(Database(DatabaseSettings(data_dir=tmp_path))) as database:
        database.open(None)
        with database.writing() as connection:
            stored = Batches(connection)
            stored.files.publish(file_id := stored.files.begin("", "in"), "batch", 60)
            request = NewBatch(input_file_id=file_id, endpoint="/v1/jobs")
            cancelled = stored.cancel("", stored.create("", request).id)
            stored.create("", request)
            with pytest.raises(LimitReached):
                stored.retry("", cancelled.id)

from types import SimpleNamespace

import pytest

from prefect_gitea.tasks.paging import PAGE, every


@pytest.mark.parametrize("size", [0, 3, PAGE, 2 * PAGE + 1])
def test_a_list_that_grows_at_its_start_gives_each_older_record_once_and_ends(size):
    records = [SimpleNamespace(id=number) for number in range(size)]

    def read(limit, offset):
        page = records[offset : offset + limit]
        records.insert(0, SimpleNamespace(id=len(records)))
        return page

    assert [record.id for record in every(read)] == list(range(size))

import re
from collections import Counter

from langgraph_checkpoint_headers.postgres.statements import FOLDER


def test_no_statement_hides_another_of_its_name():
    texts = (path.read_text() for path in FOLDER.glob("*.sql"))
    names = Counter(name for text in texts for name in re.findall(r"-- name: (\w+)", text))
    assert names and [name for name, count in names.items() if count > 1] == []

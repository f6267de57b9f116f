"""PynamoDB's models keep a forum."""

from datetime import UTC, datetime, timedelta

import pytest
from pynamodb import attributes
from pynamodb.connection import Connection
from pynamodb.exceptions import PutError, TransactWriteError
from pynamodb.indexes import AllProjection, GlobalSecondaryIndex, KeysOnlyProjection, LocalSecondaryIndex
from pynamodb.models import Model
from pynamodb.transactions import TransactGet, TransactWrite

from tests.support.functions import wait_for

NOON = datetime(2025, 1, 1, 12, tzinfo=UTC)


class ByAuthor(GlobalSecondaryIndex):
    class Meta:
        projection = AllProjection()

    author = attributes.UnicodeAttribute(hash_key=True)
    posted = attributes.UTCDateTimeAttribute(range_key=True)


class ByViews(LocalSecondaryIndex):
    class Meta:
        projection = KeysOnlyProjection()

    forum = attributes.UnicodeAttribute(hash_key=True)
    views = attributes.NumberAttribute(range_key=True)


class Thread(Model):
    class Meta:
        table_name = "threads"

    forum = attributes.UnicodeAttribute(hash_key=True)
    subject = attributes.UnicodeAttribute(range_key=True)
    author = attributes.UnicodeAttribute()
    posted = attributes.UTCDateTimeAttribute(default=NOON)
    views = attributes.NumberAttribute(default=0)
    labels = attributes.UnicodeSetAttribute(null=True)
    replies = attributes.ListAttribute(default=list)
    expires = attributes.TTLAttribute(null=True)
    version = attributes.VersionAttribute()
    by_author = ByAuthor()
    by_views = ByViews()


class Member(Model):
    class Meta:
        table_name = "members"

    name = attributes.UnicodeAttribute(hash_key=True)
    credits = attributes.NumberAttribute()


@pytest.fixture(autouse=True)
def connection(guarded_server):
    key_id, secret = guarded_server.admin_key
    settings = {
        "host": guarded_server.url,
        "region": "us-east-1",
        "aws_access_key_id": key_id,
        "aws_secret_access_key": secret,
    }
    for model in (Thread, Member):
        for name, value in settings.items():
            setattr(model.Meta, name, value)
        model.create_table(wait=True, billing_mode="PAY_PER_REQUEST")
    yield Connection(**settings)
    for model in (Thread, Member):
        model.delete_table()
        assert not model.exists()


def test_batches_and_indexes(guarded_server):
    with Thread.batch_write() as batch:
        for n in range(120):
            author, posted = f"author-{n % 3}", NOON + timedelta(hours=n)
            batch.save(Thread("python", f"topic-{n}", author=author, posted=posted, views=1000 - n))
    fetched = Thread.batch_get([("python", f"topic-{n}") for n in range(130)])
    assert sorted(thread.views for thread in fetched) == list(range(881, 1001))
    assert Thread.count("python", Thread.subject.startswith("topic-11")) == 11

    # The index lacks the author, so it comes from the table.
    least_read = Thread.by_views.query(
        "python", Thread.views < 884, attributes_to_get=["views", "author"], consistent_read=True, page_size=2
    )
    assert [(t.views, t.author) for t in least_read] == [(881 + n, f"author-{2 - n}") for n in range(3)]

    wait_for(guarded_server, "threads")
    latest = Thread.by_author.query("author-1", scan_index_forward=False, limit=2)
    assert [thread.subject for thread in latest] == ["topic-118", "topic-115"]
    older = Thread.by_author.query(
        "author-1", scan_index_forward=False, last_evaluated_key=latest.last_evaluated_key
    )
    assert [thread.subject for thread in older] == [f"topic-{n}" for n in range(112, 0, -3)]


def test_a_stale_copy_cannot_be_saved():
    thread = Thread("python", "typing", author="ada", expires=timedelta(days=1))
    thread.save()
    stale = Thread.get("python", "typing")
    thread.update(
        [Thread.views.add(1), Thread.labels.add({"hot"}), Thread.replies.set(Thread.replies.append(["+1"]))]
    )
    assert (thread.version, thread.views, thread.labels, thread.replies) == (2, 1, {"hot"}, ["+1"])

    with pytest.raises(PutError) as caught:
        stale.save()
    assert caught.value.cause_response_code == "ConditionalCheckFailedException"
    stale.refresh()
    stale.save()
    assert Thread.get("python", "typing").version == 3


def test_a_post_costs_a_credit(connection):
    ada = Member("ada", credits=1)
    ada.save()

    def post(subject):
        with TransactWrite(connection=connection) as transaction:
            transaction.save(Thread("python", subject, author="ada"))
            transaction.update(ada, [Member.credits.add(-1)], condition=Member.credits > 0)

    post("first")
    with pytest.raises(TransactWriteError) as caught:
        post("second")
    reasons = [reason and reason.code for reason in caught.value.cancellation_reasons]
    assert reasons == [None, "ConditionalCheckFailed"]

    with TransactGet(connection=connection) as transaction:
        member = transaction.get(Member, "ada")
        first, second = (transaction.get(Thread, "python", subject) for subject in ("first", "second"))
    assert (member.get().credits, first.get().version) == (0, 1)
    with pytest.raises(Thread.DoesNotExist):
        second.get()

"""The AWS CLI keeps a music catalogue, with the shorthand that people type."""

import json
import shlex
import sys

import pytest

REFUSED = 255


@pytest.fixture
def aws(guarded_server, run_client):
    def run(line, **options):
        command = [sys.executable, "-m", "awscli", "--endpoint-url", guarded_server.url, "dynamodb"]
        return run_client(*command, *shlex.split(line), **options)

    return run


def test_a_table_from_creation_to_deletion(aws, tmp_path):
    def answer(line):
        return json.loads(aws(line).stdout)

    arn = answer("""
        create-table --table-name music --billing-mode PAY_PER_REQUEST --deletion-protection-enabled
        --attribute-definitions AttributeName=artist,AttributeType=S AttributeName=track,AttributeType=N
        --key-schema AttributeName=artist,KeyType=HASH AttributeName=track,KeyType=RANGE
        --tags Key=team,Value=radio --query TableDescription.TableArn
    """)
    aws("wait table-exists --table-name music")
    assert aws(f"list-tags-of-resource --resource-arn {arn} --output text").stdout == "TAGS\tteam\tradio\n"

    songs = [{"artist": {"S": "Nina"}, "track": {"N": str(n)}, "plays": {"N": "0"}} for n in range(1, 13)]
    (tmp_path / "songs.json").write_text(json.dumps({"music": [{"PutRequest": {"Item": s}} for s in songs]}))
    assert answer("batch-write-item --request-items file://songs.json") == {"UnprocessedItems": {}}

    assert answer("""
        execute-statement --parameters N=3 S=Nina N=11 --query Items[].plays.N
        --statement 'UPDATE music SET plays = plays + ? WHERE artist = ? AND track = ? RETURNING ALL NEW *'
    """) == ["3"]
    assert answer("""
        execute-statement --statement "SELECT track FROM music WHERE artist = 'Nina' AND plays > 0"
    """) == {"Items": [{"track": {"N": "11"}}]}

    tracks = """
        query --table-name music --key-condition-expression 'artist = :a' --page-size 5
        --expression-attribute-values '{":a": {"S": "Nina"}}' --query '[Items[].track.N, NextToken]'
    """
    first, token = answer(f"{tracks} --max-items 7")
    rest, end = answer(f"{tracks} --starting-token {token}")
    assert (first + rest, len(first), end) == ([str(n) for n in range(1, 13)], 7, None)

    assert "(ValidationException)" in aws("delete-table --table-name music", status=REFUSED).stderr
    aws("update-table --table-name music --no-deletion-protection-enabled")
    aws("delete-table --table-name music")
    aws("wait table-not-exists --table-name music")

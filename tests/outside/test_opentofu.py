"""OpenTofu with the AWS provider, unchanged. `.ci/install-opentofu` installs both."""

import json
import shutil
import subprocess
from pathlib import Path

from harness import CACHE
from tests.support.functions import Recorder, wait_for, zipped
from tests.support.server import clean_environment
from tests.support.tables import key
from tests.support.tools import require

TOOLS = CACHE / "tools" / "opentofu"
TOFU = str(TOOLS / "bin/tofu")


def index_names(table):
    return {each["IndexName"] for each in table["GlobalSecondaryIndexes"] + table["LocalSecondaryIndexes"]}


def test_apply_plan_change_and_destroy(start_server, tmp_path):
    require(TOFU, "version")
    server, recorder = start_server(), Recorder(tmp_path)
    project = shutil.copytree(Path(__file__).with_name("opentofu"), tmp_path / "project")
    dynamodb, (key_id, secret) = server.client(), server.admin_key
    environment = clean_environment(
        HOME=str(tmp_path),
        AWS_ENDPOINT_URL=server.url,
        AWS_REGION="us-east-1",
        AWS_ACCESS_KEY_ID=key_id,
        AWS_SECRET_ACCESS_KEY=secret,
    )

    def tofu(*arguments):
        command = [TOFU, *arguments, "-input=false", "-no-color"]
        done = subprocess.run(
            command, cwd=project, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def apply(code, **variables):
        """Returns the table, once a second plan has found nothing to do."""
        (project / "code.zip").write_bytes(zipped({"app.py": code}))
        (project / "terraform.tfvars.json").write_text(json.dumps(variables))
        tofu("apply", "-auto-approve")
        tofu("plan", "-detailed-exitcode")
        return dynamodb.describe_table(TableName="orders")["Table"]

    tofu("init", f"-plugin-dir={TOOLS / 'plugins'}")
    created = apply("def handler(*_): pass")
    assert index_names(created) == {"by-customer", "by-placed"}
    expiry = dynamodb.describe_time_to_live(TableName="orders")["TimeToLiveDescription"]
    assert expiry == {"TimeToLiveStatus": "ENABLED", "AttributeName": "expires"}

    changed = apply(
        recorder.source(),
        batch_size=20,
        team="sales",
        table_class="STANDARD_INFREQUENT_ACCESS",
        indexed=["customer", "depot"],
    )
    assert changed["TableId"] == created["TableId"]
    assert index_names(changed) == {"by-customer", "by-depot", "by-placed"}
    tags = dynamodb.list_tags_of_resource(ResourceArn=changed["TableArn"])["Tags"]
    assert tags == [{"Key": "team", "Value": "sales"}]
    dynamodb.put_item(TableName="orders", Item=key("a") | {"sk": {"S": "1"}})
    wait_for(server, "orders")
    assert recorder.batches == ["a"]

    tofu("destroy", "-auto-approve")
    assert server.lambda_client.list_functions()["Functions"] == []
    assert server.lambda_client.list_event_source_mappings()["EventSourceMappings"] == []
    assert dynamodb.list_tables()["TableNames"] == []

"""OpenTofu with the AWS provider, unchanged. `.ci/install-opentofu` installs both."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.functions import Recorder, wait_for, zipped
from tests.support.server import clean_environment
from tests.support.tables import key, stream_arn, table_request
from tests.support.tools import require

TOOLS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "streamdb/tools/opentofu")
TOFU = str(TOOLS / "bin/tofu")


def test_apply_plan_change_and_destroy(start_server, tmp_path):
    require(TOFU, "version")
    server, recorder = start_server(), Recorder(tmp_path)
    project = shutil.copytree(Path(__file__).with_name("opentofu"), tmp_path / "project")
    dynamodb, (key_id, secret) = server.client(), server.admin_key
    dynamodb.create_table(**table_request("orders"))
    environment = clean_environment(
        HOME=str(tmp_path),
        AWS_ENDPOINT_URL=server.url,
        AWS_REGION="us-east-1",
        AWS_ACCESS_KEY_ID=key_id,
        AWS_SECRET_ACCESS_KEY=secret,
        TF_VAR_stream_arn=stream_arn(dynamodb, "orders"),
    )

    def tofu(*arguments):
        command = [TOFU, *arguments, "-input=false", "-no-color"]
        done = subprocess.run(
            command, cwd=project, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr

    tofu("init", f"-plugin-dir={TOOLS / 'plugins'}")
    for batch_size, code in ((10, "def handler(*_): pass"), (20, recorder.source())):
        (project / "code.zip").write_bytes(zipped({"app.py": code}))
        tofu("apply", "-auto-approve", f"-var=batch_size={batch_size}")
        tofu("plan", "-detailed-exitcode", f"-var=batch_size={batch_size}")
    dynamodb.put_item(TableName="orders", Item=key("a"))
    wait_for(server, "orders")
    assert recorder.batches == ["a"]

    tofu("destroy", "-auto-approve")
    assert server.lambda_client.list_functions()["Functions"] == []
    assert server.lambda_client.list_event_source_mappings()["EventSourceMappings"] == []

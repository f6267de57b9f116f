import subprocess

import pytest

from tests.support.server import Server, clean_environment
from tests.support.tools import require


@pytest.fixture(scope="package")
def guarded_server(tmp_path_factory):
    """Checks signatures, which each SDK makes in its own way. No client may make it log an error."""
    running = Server(tmp_path_factory.mktemp("guarded") / "data", "--auth", "required")
    running.http.auth = running.admin_key
    yield running
    assert (running.stop(), running.stderr) == (0, "")


@pytest.fixture
def run_client(guarded_server, tmp_path):
    """Runs a program that knows the server's endpoint and key, and none of the user's AWS profiles."""
    key_id, secret = guarded_server.admin_key
    nothing = str(tmp_path / "no-aws-profile")
    environment = clean_environment(
        HOME=str(tmp_path),
        AWS_CONFIG_FILE=nothing,
        AWS_SHARED_CREDENTIALS_FILE=nothing,
        AWS_ENDPOINT_URL=guarded_server.url,
        AWS_REGION="us-east-1",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ACCESS_KEY_ID=key_id,
        AWS_SECRET_ACCESS_KEY=secret,
    )

    def run(*command, status=0):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def maven_classpath(tmp_path):
    """Fetches the libraries that a folder's pom.xml names."""
    require("mvn", "--version")
    require("javac", "--version")

    def resolve(project):
        listing = tmp_path / "classpath"
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", *goal], cwd=project, check=True, timeout=900)
        return listing.read_text()

    return resolve

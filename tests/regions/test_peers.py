"""How regions find and trust each other."""

import ssl
from contextlib import closing

import pytest
import trustme

from harness import free_ports
from harness.proxy import Proxy
from streamdb.gateway.access import REPLICATION_PATH
from tests.support.regions import AP, EU, PEER_KEY, US, add_replica, introduce
from tests.support.server import run_streamdb
from tests.support.tables import invalid, refused, table_request


@pytest.fixture
def start_region(start_server, tmp_path):
    def start(region, *options, **more):
        return start_server("--region", region, *options, data=tmp_path / region, **more)

    return start


def test_keys_made_by_hand_outlive_a_restart(start_region):
    us, eu = start_region(US, "--auth", "required"), start_region(EU, "--auth", "required")
    assert "streamdb region key" in us.run("region", "add", EU, eu.url).stderr
    assert "refused this region's peer key" in us.run("region", "add", EU, eu.url, "--key", "a:guess").stderr
    key = eu.run("region", "key").stdout.strip()
    assert f"does not know {US} yet" in us.run("region", "add", EU, eu.url, "--key", key).stdout
    assert "ready" in eu.run("region", "add", US, us.url).stdout

    us.kill()
    us = start_region(US, "--auth", "required", port=us.port)
    listing = us.run("region", "list", "--json").stdout
    assert '"error": null' in listing and key.partition(":")[2] not in listing
    assert eu.run("region", "key", "--renew").stdout.strip() != key
    assert "refused this region's peer key" in us.run("region", "list").stdout
    assert us.run("region", "remove", EU).returncode == 0
    assert EU not in us.run("region", "list").stdout


def test_a_peer_key_and_the_admin_key_each_open_only_their_own_door(start_region):
    us = start_region(US, "--auth", "required", env=PEER_KEY)
    peer_key = tuple(PEER_KEY["STREAMDB_PEER_KEY"].split(":"))
    with refused("AccessDeniedException", "only for replication"):
        us.client(key=peer_key).list_tables()
    assert us.http.get("/v1/regions", auth=peer_key).status_code == 403
    assert us.http.post(REPLICATION_PATH, auth=peer_key, content=b"nonsense").status_code == 400
    assert us.admin.post(REPLICATION_PATH).status_code == 403


def test_even_on_loopback_replication_and_its_settings_need_keys(pair, shared):
    http = pair[0].http
    assert http.post(REPLICATION_PATH).status_code == 401
    assert http.post("/v1/regions/key").status_code == 401
    assert http.put(f"/v1/regions/{AP}", json={"url": pair[1].url}).status_code == 401
    assert http.post(f"/v1/tables/{shared}/consumers/replica:{EU}/pause").status_code == 401


def test_a_peer_on_another_machine_ends_the_trust_in_loopback(start_region):
    us = start_region(US, "--peer", f"{EU}=https://eu.invalid")  # Nothing calls it.
    assert us.http.get("/v1/tables").status_code == 401
    assert us.admin.get("/v1/tables").status_code == 200


def test_an_unreachable_or_mistaken_region_is_explained(start_region, pair):
    us = start_region(US, "--peer", f"{EU}=http://127.0.0.1:{free_ports(1)[0]}", env=PEER_KEY)
    us.client().create_table(**table_request("things"))
    with invalid(f"Cannot reach {EU}"):
        add_replica(us, "things", EU)
    assert f"This is the region {EU}, not {AP}" in us.run("region", "add", AP, pair[1].url).stderr
    assert "set by --peer" in us.run("region", "remove", EU).stderr


@pytest.mark.parametrize(
    "peer", ["eu-west-1", "=http://localhost", f"{US}=http://localhost", f"{EU}=localhost:1"]
)
def test_a_bad_peer_option_is_refused(tmp_path, peer):
    done = run_streamdb("serve", "--port", "0", "--peer", peer, cwd=tmp_path)
    assert done.returncode == 1 and "REGION=URL" in done.stderr


def test_https_is_verified(start_region, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trusted := str(tmp_path / "authority.pem"))
    eu = start_region(EU, env=PEER_KEY)
    with closing(Proxy(eu.port, tls)) as proxy:
        doubting = start_region(AP, env=PEER_KEY)
        assert "certificate verify failed" in doubting.run("region", "add", EU, proxy.url).stderr

        us = start_region(US, env=PEER_KEY | {"SSL_CERT_FILE": trusted})
        introduce(us, EU, proxy.url)
        introduce(eu, US, us.url)
        us.client().create_table(**table_request("things"))
        add_replica(us, "things", EU)
        assert eu.client().list_tables()["TableNames"] == ["things"]


@pytest.mark.parametrize("url", ["http://[1]", "http://[:::]:80", "http://127.0.0.1:99999"])
def test_a_malformed_address_is_refused(pair, url):
    reply = pair[0].admin.put(f"/v1/regions/{AP}", json={"url": url})
    assert reply.status_code == 400 and "A region's URL is" in reply.text

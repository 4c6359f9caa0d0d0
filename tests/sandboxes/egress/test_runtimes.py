"""Runtimes that ignore `https_proxy` or `SSL_CERT_FILE` unless they are told otherwise."""

import asyncio

import pytest
import rattler

from tests.sandboxes.egress.world import SECRET, output, running_world

pytestmark = pytest.mark.extended

JAVA = """
import java.net.URI;
import java.net.http.*;

class Get {
    public static void main(String[] urls) throws Exception {
        var client = HttpClient.newHttpClient();
        for (var url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).build();
            System.out.print(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""
NODE = """
for (const url of process.argv.slice(2)) process.stdout.write(await (await fetch(url)).text())
"""


async def install(folder):
    records = await rattler.solve(
        ["conda-forge"],
        ["nodejs=24", "openjdk=21"],
        gateway=rattler.Gateway(cache_dir=folder / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, folder / "prefix", cache_dir=folder / "cache", show_progress=False
    )


@pytest.fixture(scope="module")
def equipped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtimes")
    asyncio.run(install(folder))
    mount = f'[[sandbox.mounts]]\nsource = "{folder}/prefix"\ntarget = "/mnt/runtimes"'
    with running_world(folder, mount) as world:
        yield world


@pytest.mark.parametrize(
    ("program", "file", "source"),
    [("node", "get.mjs", NODE), ("java", "Get.java", JAVA)],
    ids=["node", "java"],
)
def test_the_environment_points_a_runtime_at_the_proxy_and_its_roots(
    equipped, program, file, source
):
    session = equipped.shell()
    session.call("Write", file_path=f"/workspace/{file}", content=source)
    urls = " ".join(
        server.url(host, "/hello")
        for server in (equipped.plain, equipped.secure)
        for host in ("pkgs.test", "api.test")
    )
    assert output(session, f"/mnt/runtimes/bin/{program} {file} {urls}") == "hello" * 4
    assert equipped.secure.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"

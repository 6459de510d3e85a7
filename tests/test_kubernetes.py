"""The image and the StatefulSet without an engine or a cluster: the same steps, run natively."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import kubernetes_validate
import yaml

from streamer.settings import load_settings
from tests.files import write
from tests.harness import Worker, create_topic, produce, read_json
from tests.support import ROOT, wait_for

DOCKERFILE = (ROOT / "Dockerfile").read_text()
RESOURCES = {
    each["kind"]: each for each in yaml.safe_load_all((ROOT / "config/kubernetes/streamer.yaml").read_text())
}


def python(program, **options):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_manifest_is_valid_and_its_parts_find_each_other():
    for resource in RESOURCES.values():
        kubernetes_validate.validate(resource, "1.33", strict=True)
    spec, service = RESOURCES["StatefulSet"]["spec"], RESOURCES["Service"]
    assert spec["serviceName"] == service["metadata"]["name"]
    assert (
        spec["selector"]["matchLabels"]
        == service["spec"]["selector"]
        == spec["template"]["metadata"]["labels"]
    )


def test_the_pods_worker_calibrates_answers_its_probes_and_logs_json(tmp_path, broker, name):
    [container] = RESOURCES["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    [(file, text)] = RESOURCES["ConfigMap"]["data"].items()
    assert container["args"] == ["run", f"{mounts['config']}/{file}"]
    for secret in "username", "password":
        write(tmp_path / secret, f"the-{secret}\n")
    config = write(tmp_path / file, text.replace(mounts["kafka"], str(tmp_path)))
    settings = load_settings(config)
    assert settings.kafka.properties["sasl.password"] == "the-password"
    assert (settings.http.host, settings.http.port) == ("0.0.0.0", container["ports"][0]["containerPort"])

    environment = {each["name"]: each.get("value", "ozone-0") for each in container["env"]} | {
        "STREAMER_NAME": name,
        "STREAMER_HTTP__HOST": "127.0.0.1",
        "STREAMER_KAFKA__BOOTSTRAP_SERVERS": broker,
        "STREAMER_KAFKA__INPUT_TOPIC": f"{name}.in",
        "STREAMER_KAFKA__PROPERTIES__SECURITY_PROTOCOL": "PLAINTEXT",
    }
    create_topic(broker, f"{name}.in")
    produce(broker, f"{name}.in", [("s7", {"o3": 1, "temp": 2, "rh": 3})])
    with Worker(config, env=environment) as worker:
        for probe in "startupProbe", "livenessProbe", "readinessProbe":
            wait_for(lambda: worker.get(container[probe]["httpGet"]["path"]) is not None, what=probe)  # noqa: B023
        wait_for(lambda: read_json(broker, f"{name}.predictions"), what="a prediction")
        worker.process.terminate()
        log = worker.wait()
    assert [json.loads(line) for line in log.splitlines()]
    assert "the-password" not in log


def test_the_images_compile_step_calls_every_kernel():
    [module] = re.findall(r"^RUN python -m (\S+)$", DOCKERFILE, re.MULTILINE)
    program = f"""
import gc, importlib, json, pkgutil, runpy, numba, streamer
runpy.run_module({module!r}, run_name="__main__")
for found in pkgutil.walk_packages(streamer.__path__, "streamer."):
    if not found.name.endswith("__main__"):
        importlib.import_module(found.name)
dispatchers = [each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher)]
kernels = [each for each in dispatchers if each.stats.cache_path and each.__module__.startswith("streamer")]
print(json.dumps({{f"{{each.__module__}}.{{each.__name__}}": len(each.signatures) for each in kernels}}))
"""
    signatures = json.loads(python(program).splitlines()[-1])
    assert len(signatures) > 10
    assert [name for name, count in signatures.items() if not count] == []


def test_kernels_are_loaded_from_a_cache_that_is_read_only():
    program = """
import numpy
from streamer.formats import nesting
nesting.too_deep([b"[]"], numpy.array([2]))
print(nesting._flag_too_deep.stats.cache_path, sum(nesting._flag_too_deep.stats.cache_hits.values()))
"""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        assert python(program, env=environment).split()[1] == "0"
        for path in Path(cache), *Path(cache).rglob("*"):
            path.chmod(0o555)
        # Root may write anywhere, so it asks about permissions as another user.
        as_user = "import os\nif os.getuid() == 0: os.setresuid(10001, 0, 0)"
        folder, hits = python(as_user + program, env=environment).split()
    assert (hits, "streamer-kernels-" in folder, Path(folder).exists()) == ("1", True, False)

"""The Helm chart: what it renders, and what its notes lead to."""

import contextlib
import json
import subprocess

import pytest
import yaml

from gridrun.backends.kubernetes.permissions import PERMISSIONS
from gridrun.spec.server_settings import FIELDS, read_settings
from gridrun.spec.version import VERSION
from tests.kubernetes.chart import CHART, RELEASE, HelmError, helm, installed_chart
from tests.support.agent_image import PYTHON_IMAGE
from tests.support.kube import kubectl

IMAGE = {"image": {"repository": "registry.invalid/gridrun"}}
SECRET_SETTINGS = {name for name, field in FIELDS.items() if field.metadata["secret"]}
# What the chart decides, or leaves to the Ingress.
FIXED_SETTINGS = {"host", "port", "data_dir", "tls_cert", "tls_key"}


def test_the_server_gets_exactly_the_permissions_that_the_backend_needs():
    objects = rendered(jobs={"namespaces": ["one", "two"]})
    roles = {(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]): o for o in objects}
    granted = set()
    for binding in (one for one in objects if one["kind"].endswith("RoleBinding")):
        account = {"kind": "ServiceAccount", "name": pod_of(objects)["serviceAccountName"]}
        assert binding["subjects"] == [account | {"namespace": "home"}]
        namespace, role = binding["metadata"].get("namespace"), binding["roleRef"]
        granted |= {
            (namespace, group, resource, verb)
            for rule in roles[role["kind"], namespace, role["name"]]["rules"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for verb in rule["verbs"]
        }
    assert granted == {
        (namespace, one.group, one.resource, verb)
        for one in PERMISSIONS
        for namespace in ([None] if one.is_cluster_wide else ["one", "two"])
        for verb in one.verbs
    }


def test_each_setting_of_the_server_has_one_place_among_the_values():
    values = json.loads((CHART / "values.schema.json").read_text())["properties"]
    assert values["secrets"]["properties"].keys() == SECRET_SETTINGS
    plain = FIELDS.keys() - SECRET_SETTINGS - FIXED_SETTINGS
    assert values["settings"]["properties"].keys() == plain


def test_the_server_reads_its_settings_as_they_were_given():
    objects = rendered(
        settings={"signed_urls": False, "store": "s3://b/$(HOME)"},
        secrets={"database": {"name": "db", "key": "uri"}, "secret_key": {"name": "keys"}},
        ingress={"host": "grid.invalid"},
    )
    [server] = pod_of(objects)["containers"]
    variables = {one["name"]: one.get("value") or one["valueFrom"] for one in server["env"]}
    assert variables.pop("GRID_SERVER_DATABASE") == {"secretKeyRef": {"name": "db", "key": "uri"}}
    assert variables.pop("GRID_SERVER_SECRET_KEY")["secretKeyRef"]["key"] == "secret_key"
    settings = read_settings({}, variables, None)
    assert (settings.signed_urls, settings.url) == (False, "https://grid.invalid")
    assert settings.store == "s3://b/$$(HOME)"  # Kubernetes makes one $ of two
    assert settings.agent_image == server["image"] == f"registry.invalid/gridrun:{VERSION}"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {}}, "set image.repository"),
        ({"jobs": {"namespaces": ["home"]}}, "jobs.allowServerNamespace"),
        ({"settings": {"database": "postgresql://grid:word@db/grid"}}, "'database' not allowed"),
        ({"env": {"GRID_SERVER_DATABASE": "x"}}, "under settings or secrets"),
        ({"env": {"AWS_SECRET_ACCESS_KEY": "x"}}, "envFromSecrets"),
        ({"replicas": 2}, "'replicas' not allowed"),
    ],
)
def test_values_that_would_do_harm_are_refused(values, words):
    with pytest.raises(HelmError, match=words):
        rendered(**values)


def test_sessions_get_a_wildcard_rule_under_their_domain():
    ingress = {"host": "grid.invalid", "sessions": True}
    objects = rendered(ingress=ingress, settings={"session_domain": "lab.invalid"})
    [spec] = [one["spec"] for one in objects if one["kind"] == "Ingress"]
    hosts = [rule["host"] for rule in spec["rules"]]
    assert hosts == spec["tls"][0]["hosts"] == ["grid.invalid", "*.lab.invalid"]


def test_what_holds_data_outlasts_the_release():
    objects = rendered(jobs={"namespaces": ["home", "other"], "allowServerNamespace": True})
    kept = {
        (one["kind"], one["metadata"]["name"]): one["metadata"]["annotations"]
        for one in objects
        if one["kind"] in ("Namespace", "PersistentVolumeClaim")
    }
    names = [("Namespace", "other"), ("PersistentVolumeClaim", "gridrun")]
    assert kept == {name: {"helm.sh/resource-policy": "keep"} for name in names}


def test_with_no_secrets_the_notes_lead_to_a_run_that_outlasts_an_upgrade(tmp_path):
    alone = {"secrets": {}, "envFromSecrets": [], "settings": {}}
    with installed_chart(**alone, ingress={"host": "grid.invalid"}) as chart:
        [command] = [line for line in chart.notes.splitlines() if " logs deployment/" in line]
        key = subprocess.check_output(command, shell=True, text=True).strip()
        with contextlib.closing(chart.admin(tmp_path)) as grid:
            grid.env["GRID_API_KEY"] = key
            grid("clusters", "kubernetes", "main", *chart.registration)
            grid.write("train.py", "import os; print('token', os.path.exists('/var/run/secrets'))")
            run = grid.run("--image", PYTHON_IMAGE, "--cpus", "0.1", "train.py")
            assert run["state"] == "succeeded", run

            here = ("-n", chart.server_namespace)
            helm("upgrade", RELEASE, CHART, *here, "--reuse-values", "--set=env.CHANGED=yes")
            chart.wait()
            assert "grid_" not in chart.server_log()
            assert "token False" in grid.logs(run["experiments"][0]["name"])
        assert "grid.invalid" in kubectl("get", "ingress", *here)


def rendered(**values):
    text = helm("template", RELEASE, CHART, "-n", "home", "-f-", given=IMAGE | values)
    return list(filter(None, yaml.safe_load_all(text)))


def pod_of(objects):
    [deployment] = [one for one in objects if one["kind"] == "Deployment"]
    return deployment["spec"]["template"]["spec"]

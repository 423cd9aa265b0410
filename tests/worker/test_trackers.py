"""A script's trackers send nothing to their servers."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shardcase.environments.installer import run_uv, silent

# Each starts a run as its docs show, on a server that the script's own code or settings name.
SCRIPTS = {
    "mlflow": """
import mlflow
mlflow.set_tracking_uri(SERVER)
mlflow.set_experiment("toy")
with mlflow.start_run() as run:
    mlflow.log_metric("loss", 1.0)
assert mlflow.MlflowClient(SERVER).get_run(run.info.run_id).data.metrics == {"loss": 1.0}
mlflow.MlflowClient(SERVER, SERVER).create_registered_model(run.info.run_id)
""",
    "comet_ml": """
import comet_ml
comet_ml.Experiment(api_key="made-up").log_metric("loss", 1.0)
comet_ml.start(api_key="made-up", online=True).log_metric("loss", 1.0)
""",
    "neptune": """
import base64, json, neptune
token = base64.b64encode(json.dumps({"api_address": SERVER, "api_url": SERVER}).encode()).decode()
neptune.init_run(project="team/toy", api_token=token, mode="sync")["loss"].append(1.0)
""",
    "clearml": """
from clearml import Task
Task.init(project_name="toy", task_name="toy").get_logger().report_scalar("loss", "loss", 1.0, 0)
""",
    "wandb": """
import wandb
wandb.login()
wandb.init(project="toy", mode="online").log({"loss": 1.0})
""",
    "swanlab": """
import swanlab
swanlab.init(project="toy", mode="online")
swanlab.log({"loss": 1.0})
""",
    "huggingface_hub": """
from huggingface_hub import HfApi, create_repo, upload_folder
assert create_repo("team/toy", exist_ok=True).repo_id == "team/toy"
assert upload_folder(repo_id="team/toy", folder_path=".", run_as_future=True).done()
HfApi().delete_file("model.safetensors", "team/toy")
""",
}
ADDRESSES = [
    "MLFLOW_TRACKING_URI",
    "COMET_URL_OVERRIDE",
    "CLEARML_API_HOST",
    "CLEARML_WEB_HOST",
    "CLEARML_FILES_HOST",
    "WANDB_BASE_URL",
    "SWANLAB_API_HOST",
    "SWANLAB_WEB_HOST",
    "HF_ENDPOINT",
    # Whatever else a tracker would call, such as its maker's error reports, ends here too.
    "http_proxy",
    "https_proxy",
]
KEYS = ["WANDB_API_KEY", "SWANLAB_API_KEY", "CLEARML_API_ACCESS_KEY", "CLEARML_API_SECRET_KEY"]


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            # ClearML has no switch for its look-up of the newest release, which names no run.
            if "updates.clear.ml" not in self.requestline:
                listening.requests.append(self.requestline)
                listening.called.set()
            self.send_error(400)

        do_GET = do_POST = do_PUT = do_DELETE = do_CONNECT = refuse

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        listening.requests, listening.url = [], f"http://127.0.0.1:{listening.server_port}"
        listening.called = threading.Event()
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield listening
        listening.shutdown()


def test_a_script_and_its_arguments_cannot_turn_a_tracker_on(shardcase, tmp_path):
    (tmp_path / "wandb.py").write_text("def init(mode=None): return mode\n")
    (tmp_path / "train.py").write_text(
        "import os, wandb\n"
        "print(wandb.init(mode='online'), os.environ['NEPTUNE_MODE'],"
        " os.environ['MLFLOW_TRACKING_URI'][:4], 'MLFLOW_RUN_ID' in os.environ)\n"
    )
    online = {"NEPTUNE_MODE": "async", "MLFLOW_TRACKING_URI": "sqlite://", "MLFLOW_RUN_ID": "7"}
    command = ["try", "train.py", "--python", sys.executable]
    assert "disabled offline file False" in shardcase(*command, env=online).stdout
    kept = shardcase(*command, env=online | {"SHARDCASE_KEEP_TRACKERS": "1"})
    assert "online async sqli True" in kept.stdout


@pytest.mark.slow
@pytest.mark.parametrize("tracker", SCRIPTS)
def test_the_real_tracker_sends_nothing(shardcase, tmp_path, server, tracker):
    """It is installed first, since the proxy below would stop the installer too."""
    site = tmp_path / "site"
    install = ["pip", "install", "-q", "--python", sys.executable, "--target", site, tracker]
    run_uv(install, cwd=tmp_path, task=f"install {tracker}", progress=silent)
    (project := tmp_path / "home").mkdir()
    (project / "train.py").write_text(f"SERVER = {server.url!r}\n{SCRIPTS[tracker]}")
    variables = dict.fromkeys(ADDRESSES, server.url) | dict.fromkeys(KEYS, "0" * 40)
    variables |= {"PYTHONPATH": str(site), "HOME": str(project), "no_proxy": ""}
    command = ["try", project / "train.py", "--python", sys.executable]
    done = shardcase(*command, env=variables)
    assert (done.returncode, server.requests) == (0, []), done.stdout

    with shardcase.start(*command, env=variables | {"SHARDCASE_KEEP_TRACKERS": "1"}) as control:
        called = server.called.wait(120)
        control.terminate()
        control.communicate()
    assert called

"""The stand-in's rules for loading versions and moving labels, on a clock that the test advances.

They are those of TensorFlow Serving's server_core.cc, availability_preserving_policy.cc and
file_system_storage_path_source.cc, with the flags of our compose.yaml.
"""

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from tests.serving.stand_in import Refusal

TICKS_A_SECOND = 10
_FOLDER_POLL, _CONFIG_POLL, _RETRIES = (seconds * TICKS_A_SECOND for seconds in (1, 5, 300))


def server_config(folder):
    text = (folder / "models.config").read_text()
    (config,) = text_format.Parse(text, ModelServerConfig()).model_config_list.config
    return config


class Versions:
    """Follows a folder's models.config or, if it has none, acts as with --model_base_path."""

    def __init__(self, folder, load_seconds):
        self._folder, self._load_ticks = folder, round(load_seconds * TICKS_A_SECOND)
        self._has_config = (folder / "models.config").exists()
        self._config, self._now = ModelConfig(), 0
        self._loading, self._busy_until = None, 0
        self._poll_config()
        self._poll_folder()
        self.loaded, self._failed = set(self._wanted), set()

    def find(self, label=None):
        """The version that answers a request."""
        if label and label not in self._config.version_labels:
            raise Refusal(f"Unrecognized servable version label: {label}")
        version = self._config.version_labels[label] if label else max(self.loaded, default=None)
        if version not in self.loaded:
            raise Refusal("Servable not found for request", 404)
        return version

    def tick(self):
        self._now += 1
        if self._now % _CONFIG_POLL == 0:
            self._poll_config()
        if self._now % _FOLDER_POLL == 0:
            self._poll_folder()
        if self._now >= self._busy_until:  # One thread does all the loading and unloading.
            self._finish_loading() if self._loading else self._act()

    def _poll_config(self):
        """Labels are checked first: one that moves to a version that is not loaded rejects it all."""
        if self._has_config:
            config, before = server_config(self._folder), self._config.version_labels
            moved = [n for label, n in config.version_labels.items() if before.get(label, n) != n]
            if all(number in self.loaded for number in moved):
                self._config = config

    def _poll_folder(self):
        present = {int(path.name) for path in self._folder.iterdir() if path.name.isdigit()}
        policy = self._config.model_version_policy
        if policy.HasField("specific"):
            self._wanted = present & {*policy.specific.versions}
        else:
            self._wanted = present if policy.HasField("all") else {max(present)}

    def _act(self):
        """Unloading comes first, unless it would leave nothing loaded while another version is wanted."""
        dropped = self.loaded - self._wanted
        if dropped and (not self._wanted or len(self.loaded) > 1):
            self.loaded.remove(min(dropped))
        elif new := self._wanted - self.loaded - self._failed:
            self._loading, self._busy_until = max(new), self._now + self._load_ticks

    def _finish_loading(self):
        if (self._folder / str(self._loading) / "saved_model.pb").exists():
            self.loaded.add(self._loading)
        else:
            self._failed.add(self._loading)
            self._busy_until = self._now + _RETRIES
        self._loading = None

"""The config file. docs/configuration.md describes each setting."""

from ocupipe.config.clinic import DEFAULT_FILE, Config, Limits, load_config
from ocupipe.config.connections import AeTitle, OutputEntry, Port, Receiver, Secret, Tls, caller_name
from ocupipe.config.flags import Bounds
from ocupipe.config.folders import Camera, Folder
from ocupipe.config.yaml_source import read_settings
from ocupipe.model.settings import ConfigPath, Settings

__all__ = [
    "DEFAULT_FILE",
    "AeTitle",
    "Bounds",
    "Camera",
    "Config",
    "ConfigPath",
    "Folder",
    "Limits",
    "OutputEntry",
    "Port",
    "Receiver",
    "Secret",
    "Settings",
    "Tls",
    "caller_name",
    "load_config",
    "read_settings",
]

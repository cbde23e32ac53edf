import pytest
from runbridge_example.sink import FolderSink

from runbridge import Destination
from runbridge.testing import SinkContract


class TestFolderSink(SinkContract):
    @pytest.fixture
    def sink(self, tmp_path):
        return FolderSink(Destination(tracking_uri=str(tmp_path / "tracker")))

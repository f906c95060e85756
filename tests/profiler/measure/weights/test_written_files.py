"""Only what the server itself wrote can be taken for its cache."""

import threading
from pathlib import Path

from tests.support import QUICK, vlaprof, wait_for, write_policy, write_weights


def test_a_file_that_another_process_writes_beside_a_temporary_one_is_not_the_servers():
    write_weights("model.safetensors")
    load = """
        open("model.safetensors", "rb").read()
        open("temporary", "w").close()
        os.remove("temporary")
        open("loading", "w").close()
        while not os.path.exists("written"):
            time.sleep(0.01)
    """

    def write_meanwhile():
        wait_for(Path("loading").exists)
        Path("someone-elses.bin").write_bytes(b"\x01\x99" * 2**20)
        Path("written").touch()

    writer = threading.Thread(target=write_meanwhile)
    writer.start()
    result = vlaprof("run", write_policy(load=load), *QUICK, "--checkpoint", "model.safetensors", "--json")
    writer.join()
    assert result.json["summary"]["weights_gb"] and "someone-elses" not in result.out

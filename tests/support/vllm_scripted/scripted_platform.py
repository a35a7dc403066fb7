"""A platform without kernels or devices."""

from vllm.platforms.interface import Platform, PlatformEnum


class ScriptedPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "cpu"
    device_type = "cpu"

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def manual_seed_all(cls, seed):
        pass

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "vllm.v1.worker.worker_base.WorkerBase"

"""What a trial's environment is on a Ray worker."""

import pytest

from paceline.cluster.environment import portable_variables, with_gpus
from paceline.cluster.runner.request import Request, Resources
from support import MADE


def test_what_shapes_a_gpus_speed_travels_and_what_describes_one_machine_does_not():
    shaping = {
        "CUDA_LAUNCH_BLOCKING": "1",
        "NCCL_P2P_DISABLE": "1",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "NVIDIA_TF32_OVERRIDE": "0",
    }
    own = {"CUDA_VISIBLE_DEVICES": "3", "NVIDIA_VISIBLE_DEVICES": "all", "CUDA_HOME": "/cuda", "TORCH_HOME": "cache"}
    assert portable_variables(shaping | own) == shaping


@pytest.mark.parametrize("rays_own", [{}, {"HIP_VISIBLE_DEVICES": "3"}], ids=["none", "AMD's"])
def test_a_trial_sees_the_gpu_that_it_was_granted_whatever_variable_ray_sets(rays_own):
    request = Request(program=MADE, arm="a", resources=Resources(gpus=1))
    environment = with_gpus(rays_own, request, granted=[3], own_machine=False)
    assert environment == {"CUDA_VISIBLE_DEVICES": "3", **rays_own}

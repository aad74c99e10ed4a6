import pytest
import torch
from chronos import Chronos2Model
from chronos.chronos_bolt import ChronosBoltModelForForecasting

_SIZES = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 2, "pad_token_id": 0}
_PATCHES = {"context_length": 64, "input_patch_size": 4, "input_patch_stride": 4, "use_reg_token": True}
_DECILES = [level / 10 for level in range(1, 10)]


def _write(folder, model, pipeline, own, **more):
    torch.manual_seed(0)
    config = model.config_class(**_SIZES, **more, chronos_config=_PATCHES | own, chronos_pipeline_class=pipeline)
    config.initializer_factor = 0.3
    model(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def bolt(tmp_path_factory):
    """A tiny random model, saved as its publisher would. Its folder's name does not give the family away."""
    own = {"prediction_length": 4, "quantiles": _DECILES}
    folder = tmp_path_factory.mktemp("one")
    return _write(folder, ChronosBoltModelForForecasting, "ChronosBoltPipeline", own, decoder_start_token_id=0)


@pytest.fixture(scope="session")
def chronos2(tmp_path_factory):
    levels = sorted([0.01, 0.05, 0.25, 0.75, 0.95, 0.99, *_DECILES])
    own = {"output_patch_size": 4, "max_output_patches": 2, "quantiles": levels, "use_arcsinh": True}
    return _write(tmp_path_factory.mktemp("two"), Chronos2Model, "Chronos2Pipeline", own)


@pytest.fixture(params=["bolt", "chronos2"])
def published(request):
    return request.getfixturevalue(request.param)

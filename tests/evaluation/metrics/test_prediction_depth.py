import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

from adaptation.models.network import Classifier, new_head
from evaluation.metrics.prediction_depth import activations, depths
from tests.support import load_encoder, pictures


@pytest.mark.parametrize(
    ("name", "points"), [("test_resnet", 8), ("test_convnext", 7), ("test_vit", 9)]
)
def test_depth_agrees_with_scikit_learns_neighbours(data, device, name, points):
    encoder = load_encoder(name, data / f"{name}.safetensors").frozen()
    model = Classifier(encoder, new_head(encoder.backbone.features, 3, seed=0)).to(device)
    train, test, labels = pictures(90), pictures(40, seed=1), torch.arange(90) % 3
    known, queries = activations(model, train), activations(model, test)
    assert len(queries) == points
    assert torch.allclose(queries[-1], model(test.to(device)), atol=1e-5)

    votes = [
        KNeighborsClassifier(10).fit(own.cpu().double(), labels).predict(asked.cpu().double())
        for own, asked in zip(known, queries, strict=True)
    ]
    by_image = np.transpose(votes)
    expected = [min(i for i in range(points) if len(set(v[i:])) == 1) for v in by_image]
    assert len(set(expected)) > 2
    assert list(depths(known, labels, queries, 10) * (points - 1)) == pytest.approx(expected)

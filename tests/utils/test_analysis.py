import torch
from torch import nn

from toolkit.structures import Boxes, Instances
from toolkit.utils.analysis import TracingAdapter, flop_count_operators


class Shifter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.frozen = nn.Linear(4, 4), nn.Dropout().eval()

    def forward(self, inputs):
        given = inputs[0]["proposals"]
        moved = Boxes(self.linear(given.proposal_boxes.tensor))
        return [{"instances": Instances(given.image_size, pred_boxes=moved), "name": inputs[0]["name"]}]


def sample():
    return [{"proposals": Instances((5, 6), proposal_boxes=Boxes(torch.ones(3, 4))), "name": "a"}]


def test_tensors_are_taken_out_of_instances_and_put_back():
    model = Shifter()
    adapter = TracingAdapter(model, sample())
    assert [tensor.shape for tensor in adapter.flattened_inputs] == [(3, 4)]
    tensors = adapter(torch.zeros(1, 4))
    (output,) = adapter.outputs_schema(tensors)
    assert (output["name"], output["instances"].image_size) == ("a", (5, 6))
    torch.testing.assert_close(output["instances"].pred_boxes.tensor[0], model.linear.bias)


def test_counting_leaves_each_module_in_its_mode():
    model = Shifter()
    assert flop_count_operators(model, sample()) == {"linear": 48 / 1e9}
    assert (model.training, model.frozen.training) == (True, False)

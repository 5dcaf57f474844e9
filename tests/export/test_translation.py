"""Ordinary layers and operations give in ONNX Runtime what they give in JAX, at any size of batch."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax, nn

from sandlot.export.graph import Graph
from sandlot.export.translate import Gap, Random, Translator

# From the list in the manual of Sentis 2.1: those that work for all its back ends.
SENTIS = """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool Cast Ceil Concat Conv Cos
Cosh CumSum Div Equal Erf Exp Expand Floor Gather GatherElements Greater GreaterOrEqual Identity Less
LessOrEqual Log MatMul Max MaxPool Min Mod Mul Neg Not Or Pad Pow RandomUniformLike Reciprocal ReduceMax
ReduceMin ReduceProd ReduceSum Relu Reshape Round Shape Sigmoid Sign Sin Sinh Slice Sqrt Sub Tan Tanh
Transpose Where Xor"""


def made(layer, *args, **settings):
    """Return a layer with weights from NumPy. JAX would compile a generator for each shape."""
    rng, outline = np.random.default_rng(0), eqx.filter_eval_shape(layer, *args, **settings, key=KEY)
    return jax.tree.map(
        lambda leaf: (
            0.3 * rng.standard_normal(leaf.shape, np.float32)
            if isinstance(leaf, jax.ShapeDtypeStruct)
            else leaf
        ),
        outline,
    )


def recurrent(x):
    lstm, gru = made(eqx.nn.LSTMCell, 3, 5), made(eqx.nn.GRUCell, 5, 2)
    _, outputs = lax.scan(lambda state, row: (new := lstm(row, state), new[0]), (jnp.zeros(5),) * 2, x)
    return lax.scan(lambda state, row: (new := gru(row, state), new), jnp.zeros(2), outputs, reverse=True)


def convolutions(x):
    first = made(eqx.nn.Conv2d, 2, 4, 3, stride=(2, 1), padding=1, dilation=(1, 2), groups=2)(x)
    return (
        eqx.nn.GroupNorm(2, 4)(first),
        eqx.nn.MaxPool2d(3, 2, padding=1)(first),
        eqx.nn.AvgPool2d(2, 2, use_ceil=True)(first),
        eqx.nn.AdaptiveAvgPool2d(2)(first),
        made(eqx.nn.ConvTranspose2d, 4, 1, 3, stride=2)(first),
        eqx.nn.MaxPool1d(2, 2)(made(eqx.nn.Conv1d, 9, 2, 2)(x[0])),
        jax.vmap(made(eqx.nn.Conv1d, 9, 3, 3, padding="SAME", padding_mode="REFLECT"))(x),
    )


def attention(x):
    causal = np.tri(4, dtype=bool)
    mixed = made(eqx.nn.MultiheadAttention, 2, 6)(x, x, x, mask=causal)
    return (
        jax.vmap(eqx.nn.LayerNorm(6))(mixed),
        jax.vmap(eqx.nn.RMSNorm(6))(x),
        jnp.einsum("ij,kj->ki", x, x[:3]),
    )


def activations(x):
    names = (
        "relu relu6 sigmoid softplus soft_sign silu log_sigmoid leaky_relu hard_sigmoid hard_silu hard_tanh"
    )
    names += " elu celu selu gelu glu mish squareplus softmax log_softmax standardize tanh"
    dropped = eqx.nn.Dropout(inference=True)(x)
    return [getattr(nn, name)(x) for name in names.split()], nn.gelu(x, False), eqx.nn.PReLU()(dropped)


def arithmetic(x):
    steps, positive = (4 * x).astype(int), jnp.abs(x) + 0.1
    return (
        *(
            x**3,
            positive**-2,
            positive**1.5,
            x % 0.7,
            jnp.round(3 * x),
            jnp.sin(x),
            lax.erf_inv(jnp.tanh(x) * 0.9999),
        ),
        *(
            steps // 3,
            steps % 3,
            (x > 0).any(),
            (x > -1).all(),
            jnp.where(x > 0, x > 1, x < -1),
            jnp.isfinite(x),
        ),
        *(jnp.cumsum(x), jnp.prod(x), x.min(), x.argmin(), jnp.linalg.norm(x), x.var(), nn.logsumexp(x)),
        lax.cond(x[0] > 0, lambda: x + 1, lambda: jnp.zeros(6)),
        lax.fori_loop(0, 3, lambda index, total: total * x[index], x),
        jax.checkpoint(jnp.cos)(lax.optimization_barrier(x)),
    )


def indexing(x):
    best = x.argmax(axis=1)
    return (
        *(x[::-1, 1::2], x[np.array([2, 0])], x[best[0] % 3], jnp.take_along_axis(x, best[:, None], axis=1)),
        *(
            x.at[1].set(0),
            x.at[:, 2].add(x[:, 0]),
            jnp.roll(x, 1, 1),
            jnp.tile(x, (2, 1)),
            jnp.pad(x, 1, "edge"),
        ),
        *(jnp.stack([x, x * 2], -1), nn.one_hot(best, 4), jnp.repeat(x, 2, 0), jnp.ones(2), jnp.tril(x)),
        jax.vmap(eqx.nn.Embedding(weight=jnp.arange(20.0).reshape(4, 5)))(best),
    )


KEY = jax.random.key(0)
CASES = {
    "mlp": (lambda x: made(eqx.nn.MLP, 5, 3, 8, 2)(x), (5,)),
    **{each.__name__: (each, shape) for each, shape in [
        (recurrent, (4, 3)), (convolutions, (2, 9, 10)), (attention, (4, 6)), (activations, (6,)),
        (arithmetic, (6,)), (indexing, (3, 4)),
    ]},
}  # fmt: skip


def translated(function, shape):
    graph, program = Graph(), jax.make_jaxpr(function)(np.zeros((1, *shape), np.float32))
    return graph, Translator(graph).run(program, [graph.input("x", shape, "float32")])


@pytest.mark.parametrize("name", CASES)
def test_ordinary_layers_and_operations(name):
    row, shape = CASES[name]
    function = jax.jit(jax.vmap(lambda x: jax.tree.leaves(row(x))))
    graph, results = translated(function, shape)
    assert not [each for each in results if isinstance(each, Gap)]
    for index, value in enumerate(results):
        graph.output(f"y{index}", value, value.shape[1:], value.dtype)
    model = graph.model({}, "0")
    onnx.checker.check_model(model, full_check=True)
    assert {node.op_type for node in model.graph.node} <= set(SENTIS.split())
    session = onnxruntime.InferenceSession(model.SerializeToString())
    x = np.random.default_rng(1).standard_normal((7, *shape), np.float32)
    expected = function(x)
    for rows in (1, 7):
        for index, (got, wanted) in enumerate(zip(session.run(None, {"x": x[:rows]}), expected, strict=True)):
            wanted = np.asarray(wanted)[:rows]
            np.testing.assert_allclose(
                got, wanted, rtol=2e-5, atol=1e-5, strict=True, err_msg=f"result {index}"
            )


def test_random_draws_have_their_distributions_and_are_independent():
    def draw(x, key):
        first, second, third = jax.random.split(key, 3)
        normal, choice = jax.random.normal(first, (1,)), jax.random.categorical(second, x)
        return jnp.stack([normal, choice, jax.random.gumbel(jax.random.fold_in(third, 1), (1,))], axis=1)

    graph, x = Graph(), np.log(np.full((40_000, 2), [1, 3], np.float32))
    program = jax.make_jaxpr(draw)(x[:1], KEY)
    (result,) = Translator(graph).run(program, [graph.input("x", (2,), "float32"), Random.KEY])
    graph.output("y", result, (3,), "float32")
    onnxruntime.set_seed(0)
    (drawn,) = onnxruntime.InferenceSession(graph.model({}, "0").SerializeToString()).run(None, {"x": x})
    assert drawn.mean(axis=0) == pytest.approx([0, 0.75, np.euler_gamma], abs=0.03)
    assert np.cov(drawn.T) == pytest.approx(np.diag([1, 0.75 * 0.25, np.pi**2 / 6]), abs=0.06)


def test_an_operation_without_a_translation_matters_only_where_it_is_used():
    def function(x):
        jax.debug.print("{}", x)
        return jnp.sort(x) + 1, jnp.sort(np.float32([2, 1])) + x

    _, (missing, present) = translated(function, (2,))
    line = function.__code__.co_firstlineno + 2
    assert f"operation sort in {__file__}, line {line}," in missing.reason
    assert not isinstance(present, Gap)

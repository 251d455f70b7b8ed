"""The numeric operators of ai.onnx.ml."""

from draws import ML, Array, Draw, Drawn, recipe


def samples(d: Draw, *dtypes: str) -> Array:
    return d.tensor(d.pick([4], [3, 4], [3, 4]), d.pick(*dtypes or ("f4", "f4", "f8", "i4", "i8")))


def reals(d: Draw, count: int) -> list[float]:
    return d.tensor([count]).tolist()


@recipe("Scaler", ML)
def scaler(d: Draw) -> Drawn:
    count = d.pick(1, 4)
    return d.node(samples(d), offset=reals(d, count), scale=reals(d, count))


@recipe("Normalizer", ML)
def normalizer(d: Draw) -> Drawn:
    x = samples(d)
    return d.node(x * d.tensor([*x.shape[:-1], 1], "?"), norm=d.pick("MAX", "L1", "L2"))


@recipe("Binarizer", ML)
def binarizer(d: Draw) -> Drawn:
    return d.node(samples(d, "f4"), threshold=d.maybe(0.25))


@recipe("Imputer", ML)
def imputer(d: Draw) -> Drawn:
    x, count = samples(d, "f4", "i8"), d.pick(1, 4)
    if x.dtype.kind == "i":
        return d.node(x, replaced_value_int64=int(x.flat[1]), imputed_value_int64s=d.integers(10, 20, count))
    x.flat[1] = d.pick(0.25, float("nan"))
    return d.node(x, replaced_value_float=float(x.flat[1]), imputed_value_floats=reals(d, count))


@recipe("ArrayFeatureExtractor", ML)
def extractor(d: Draw) -> Drawn:
    return d.node(d.tensor([*d.shape(0, 2, empty=False), 4]), d.between(0, 3, d.shape(0, 2, empty=False)))


@recipe("FeatureVectorizer", ML)
def vectorizer(d: Draw) -> Drawn:
    leading, dtype = d.pick([], [3], [3, 2]), d.pick("f4", "i8")
    parts = [d.tensor([*leading, width], dtype) for width in d.integers(1, 4, d.integer(1, 3))]
    return d.node(*parts, inputdimensions=d.integers(1, 4, len(parts)))


@recipe("OneHotEncoder", ML)
def one_hot(d: Draw) -> Drawn:
    return d.node(samples(d, "f4", "i8"), cats_int64s=[2, -1, 0, 7], zeros=d.maybe(1))


@recipe("LabelEncoder", ML)
def label_encoder(d: Draw) -> Drawn:
    x = samples(d, "f4", "i8")
    keys = {"keys_int64s" if x.dtype.kind == "i" else "keys_floats": sorted(set(x.ravel()[:3].tolist()))}
    count = len(*keys.values())
    if d.chance():
        return d.node(x, **keys, values_floats=reals(d, count), default_float=d.maybe(7.0))
    return d.node(x, **keys, values_int64s=d.integers(0, 9, count), default_int64=d.maybe(77))


@recipe("LinearClassifier LinearRegressor", ML)
def linear_model(d: Draw) -> Drawn:
    count, transform = d.integer(1, 3), d.pick(None, "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
    weights = {
        "coefficients": reals(d, 4 * count),
        "intercepts": reals(d, count),
        "post_transform": transform,
    }
    if transform == "PROBIT":  # which takes probabilities
        count = 2
        weights |= {"coefficients": (d.tensor([8]) / 300).tolist(), "intercepts": [0.2, 0.7]}
    if d.op_type == "LinearRegressor":
        return d.node(samples(d, "f4"), targets=count, **weights)
    return d.node(samples(d), outputs=2, classlabels_ints=[7, 3, 5][: max(count, 2)], **weights)


@recipe("SVMRegressor", ML)
def support_vectors(d: Draw) -> Drawn:
    count = d.pick(0, 3, 5)
    return d.node(
        samples(d, "f4"),
        n_supports=count,
        support_vectors=reals(d, 4 * count) or None,
        coefficients=reals(d, count or 4),
        rho=reals(d, 1),
        kernel_type=d.pick("LINEAR", "POLY", "RBF", "SIGMOID"),
        kernel_params=[0.1, 0.5, float(d.integer(2, 3))],
        one_class=d.flag(),
    )

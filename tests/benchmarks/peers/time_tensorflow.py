"""TensorFlow on two cores: one device, or MirroredStrategy over two logical CPU devices."""

import tensorflow as tf
import workloads as w

args = w.arguments(["single", "mirrored"])
if args.mode == "mirrored":
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
else:
    strategy = tf.distribute.get_strategy()
towers = strategy.num_replicas_in_sync
L = tf.keras.layers

with strategy.scope():
    layers = [L.Input((28, 28, 1))]
    for kind, *p in w.MODELS[args.model]:
        if kind == "conv":
            layers += [L.Conv2D(p[0], p[1], padding=p[2], activation="relu"), L.MaxPooling2D()]
        elif kind == "dropout":
            layers.append(L.Dropout(p[0]))
        else:
            layers += [L.Flatten(), L.Dense(p[0], activation=p[1])]
    model = tf.keras.Sequential(layers)
    kind, rate = w.OPTIMIZERS[args.model]
    optimizer = (
        tf.keras.optimizers.Adam(rate) if kind == "adam" else tf.keras.optimizers.SGD(rate, 0.1)
    )
    optimizer.build(model.trainable_variables)


def tower_step(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    size = w.GLOBAL_BATCH // towers
    start = tf.distribute.get_replica_context().replica_id_in_sync_group * size
    x, y = tf.slice(x, [start, 0, 0, 0], [size, 28, 28, 1]), tf.slice(y, [start], [size])
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))
        loss = tf.reduce_sum(losses) / w.GLOBAL_BATCH
    optimizer.apply_gradients(
        zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    )
    return loss


@tf.function
def train(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return strategy.reduce("SUM", strategy.run(tower_step, (x, y)), axis=None)


images, labels = w.load()
figures = w.measure(
    lambda i: float(train(images[w.batch_rows(i)], labels[w.batch_rows(i)])), args.seconds
)
w.report(f"tensorflow {tf.__version__}", args, figures)

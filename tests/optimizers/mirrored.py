"""Run in a process of its own, since devices are fixed at start-up: two replicas must train as one does."""

import tfctr  # isort: skip

import keras
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.batches import labels, random_batch, random_model


def by_fit(model, optimizer, batches, strategy):
    model.compile(optimizer, "binary_crossentropy", metrics=[tfctr.metrics.AUC()])
    model.fit(batches, shuffle=False, verbose=0)


def by_loop(model, optimizer, batches, strategy):
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = keras.losses.BinaryCrossentropy()(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    optimizer.build(model.trainable_weights)
    run = tf.function(lambda batch: strategy.run(step, batch), autograph=False)
    for batch in strategy.experimental_distribute_dataset(batches):
        run(batch)


def trained(train, optimizer_class, strategy):
    batches = tf.data.Dataset.from_tensor_slices((random_batch(size=12), labels(12))).batch(4)
    with strategy.scope():
        model = random_model("deepfm", l2=0.01)
        train(model, optimizer_class(), batches, strategy)
    return model.get_weights()


if __name__ == "__main__":
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    mirrored, optimizers = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), tfctr.optimizers
    for train, optimizer in [(by_fit, optimizers.SparseAdam), (by_loop, optimizers.SparseAdagrad)]:
        one, two = (trained(train, optimizer, s) for s in (tf.distribute.get_strategy(), mirrored))
        for expected, found in zip(one, two, strict=True):
            assert_allclose(found, expected, atol=1e-5)

"""Hassan and Abdulrazzaq (2018), "Pose Invariant Palm Vein Identification System using Convolutional
Neural Network". Read `roi`, `augmentation`, `network` and `training`, in that order.
"""

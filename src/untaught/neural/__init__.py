"""Recurrent networks, autoencoders and the trainer that they share."""

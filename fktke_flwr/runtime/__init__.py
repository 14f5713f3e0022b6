"""The ServerApp and ClientApp, and starting Flower."""

"""Everything that knows a framework. Internal to onnxflops: nothing here is a public interface."""

# The folder that all pods share, at /mnt/manyvote. Its storage class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: manyvote
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 500Gi
